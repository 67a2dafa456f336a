//! The OpenAPI document, which is made from the handlers, and the answer to a request that fits none of them.

use std::sync::LazyLock;

use actix_web::{
    App, HttpRequest, HttpResponse, ResponseError,
    dev::ResourceDef,
    get,
    http::{StatusCode, header},
};
use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa_actix_web::AppExt;

use super::{Problem, gate::OPEN, routes};
use crate::service::Error;

const ABOUT: &str = "Deploy, trigger and watch DAGs. The operations that Apache Airflow 2 has keep its names and \
    shapes. Its `fields` parameter works too, but is left out here, since its replies lack required fields.";
const ABOUT_BEARER: &str = "A JWT from `/auth/token`, or a token from `/api/v1/tokens`.";

/// The document as it is published. Without `fields`, every reply is whole, and clients can type it so.
pub fn document() -> Value {
    let mut document = with_every_parameter();
    let items = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in items.filter_map(Value::as_object_mut).flat_map(|item| item.values_mut()) {
        if let Some(Value::Array(parameters)) = operation.get_mut("parameters") {
            parameters.retain(|parameter| parameter["name"] != "fields");
        }
    }
    document
}

pub(super) fn with_every_parameter() -> Value {
    let (_, described) = App::new().into_utoipa_app().configure(routes).split_for_parts();
    let mut document = json!(described);
    document["info"] = json!({"title": "dagwind", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT});
    document["security"] = json!([{"basic": []}, {"bearer": []}]);
    let components = &mut document["components"];
    components["schemas"]["Problem"] = json!(Problem::schema());
    components["securitySchemes"] = json!({
        "basic": {"type": "http", "scheme": "basic"},
        "bearer": {"type": "http", "scheme": "bearer", "description": ABOUT_BEARER},
    });
    components["responses"]["Problem"] = json!({
        "description": "The request was refused, or the server failed.",
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    if let Some(schemas) = components["schemas"].as_object_mut() {
        schemas.shift_remove("Moment");
        schemas.sort_keys();
    }
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        item.as_object_mut().into_iter().flatten().for_each(|(_, operation)| complete(path, operation));
    }
    inline_moments(&mut document);
    document
}

/// Adds what is true of every operation.
fn complete(path: &str, operation: &mut Value) {
    if OPEN.contains(&path) {
        operation["security"] = json!([]);
    }
    for (status, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        if response["description"].as_str().is_none_or(str::is_empty) {
            response["description"] = json!(status.parse::<StatusCode>().ok().and_then(|code| code.canonical_reason()));
        }
    }
    for statuses in ["4XX", "5XX"] {
        operation["responses"][statuses] = json!({"$ref": "#/components/responses/Problem"});
    }
}

/// Client generators make a class of each named schema, and a date should be their language's own.
fn inline_moments(value: &mut Value) {
    let is_moment = |schema: &Value| schema["$ref"] == "#/components/schemas/Moment";
    let optional = value["oneOf"].as_array().and_then(|choices| choices.iter().find(|choice| is_moment(choice)));
    let (moment, kind) = match optional {
        Some(moment) => (moment, json!(["string", "null"])),
        None if is_moment(value) => (&*value, json!("string")),
        None => {
            return match value {
                Value::Object(fields) => fields.values_mut().for_each(inline_moments),
                Value::Array(items) => items.iter_mut().for_each(inline_moments),
                _ => {}
            };
        }
    };
    let mut inlined = json!({"type": kind, "format": "date-time"});
    if let Some(description) = moment.get("description").or(value.get("description")) {
        inlined["description"] = description.clone();
    }
    *value = inlined;
}

/// Each operation of the document, after its path and its method in lower case.
pub fn operations(document: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    document["paths"].as_object().into_iter().flatten().flat_map(|(path, item)| {
        item.as_object().into_iter().flatten().map(move |(method, operation)| (&**path, &**method, operation))
    })
}

/// Get this document. It is also at `/openapi.json`.
#[utoipa::path(tag = "Monitoring", responses((status = 200, body = Object)))]
#[get("/openapi.json")]
pub(super) async fn get_openapi() -> HttpResponse {
    serve_document().await
}

pub(super) async fn serve_document() -> HttpResponse {
    static TEXT: LazyLock<String> = LazyLock::new(|| document().to_string());
    HttpResponse::Ok().content_type(header::ContentType::json()).body(TEXT.as_str())
}

pub(super) async fn no_such_route(request: HttpRequest) -> HttpResponse {
    static ROUTES: LazyLock<Vec<(ResourceDef, String)>> = LazyLock::new(|| {
        operations(&document()).map(|(path, method, _)| (ResourceDef::new(path), method.to_uppercase())).collect()
    });
    let path = request.path();
    let mut methods: Vec<&str> =
        ROUTES.iter().filter(|(route, _)| route.is_match(path)).map(|(_, method)| method.as_str()).collect();
    methods.sort_unstable();
    methods.dedup();
    if methods.is_empty() || methods.contains(&request.method().as_str()) {
        return Error::not_found(format!("nothing is at `{path}`; /openapi.json lists what there is")).error_response();
    }
    let allowed = methods.join(", ");
    let detail = format!("`{path}` takes {allowed}, not {}", request.method());
    let mut response = Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail).error_response();
    if let Ok(allowed) = allowed.try_into() {
        response.headers_mut().insert(header::ALLOW, allowed);
    }
    response
}
