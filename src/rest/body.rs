//! Request bodies: bytes, JSON, and JSON cut down by an `update_mask`.

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse, Responder,
    body::BoxBody,
    dev::Payload,
    http::header,
    web::{Bytes, BytesMut},
};
use futures_util::{Stream, StreamExt, future::LocalBoxFuture};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::IntoParams;

use super::{Problem, query, service_of};
use crate::{
    auth::Caller,
    model::{Object, json_input, limits::within},
    service::{Error, Kind, Result},
};

const MAX_ANONYMOUS_BODY_BYTES: usize = 16 << 10;

/// Reads a whole body of at most `limit` bytes. `setting` is the variable that raises the limit.
pub async fn read_body(
    request: &HttpRequest,
    mut chunks: impl Stream<Item = Result<Bytes, actix_web::error::PayloadError>> + Unpin,
    limit: usize,
    setting: &str,
) -> Result<Bytes> {
    let check =
        |size| within("the body, in bytes,", size, limit, setting).map_err(|detail| Error::new(Kind::TooLarge, detail));
    if let Some(header::ContentLength(size)) = request.get_header() {
        check(size)?;
    }
    let mut body = BytesMut::new();
    while let Some(chunk) = chunks.next().await {
        body.extend_from_slice(&chunk.map_err(|error| Error::invalid(format!("the body cannot be read: {error}")))?);
        check(body.len())?;
    }
    Ok(body.freeze())
}

/// A JSON object, as a request's body or as a reply.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromRequest for Json<T> {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let object = read_object(request.clone(), payload.take());
        Box::pin(async move { Ok(Self(typed("the body", object.await?)?)) })
    }
}

impl<T: Serialize> Responder for Json<T> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::Ok().json(self.0)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UpdateMask {
    /// The fields of the body that take effect. All do when this is absent.
    #[serde(default)]
    #[param(required = false)]
    update_mask: Vec<String>,
}

/// The body of a PATCH. Its operation lists `params(UpdateMask)`, and every field of `T` is optional.
pub struct Patch<T> {
    /// The fields that the mask lets through.
    pub changes: T,
    sent: Object,
    mask: Vec<String>,
}

impl<T> Patch<T> {
    /// Refuses a patch that would change `field`, which names the resource, from `current`.
    pub fn keep(&self, field: &str, current: &str) -> Result<()> {
        let differs = self.sent.get(field).is_some_and(|sent| sent != current);
        if differs || self.mask.iter().any(|masked| masked == field) {
            return Err(Error::invalid(format!("`{field}` is `{current}` and cannot be changed")));
        }
        Ok(())
    }
}

impl<T: DeserializeOwned> FromRequest for Patch<T> {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (mask, sent) = (query::read::<UpdateMask>(request), read_object(request.clone(), payload.take()));
        Box::pin(async move {
            let (mask, sent) = (mask?.update_mask, sent.await?);
            Ok(Self { changes: typed("the body", masked(&sent, &mask)?)?, sent, mask })
        })
    }
}

fn masked(sent: &Object, mask: &[String]) -> Result<Object> {
    if mask.is_empty() {
        return Ok(sent.clone());
    }
    let pick = |field: &String| match sent.get(field) {
        Some(value) => Ok((field.clone(), value.clone())),
        None => Err(Error::invalid(format!("update_mask names `{field}`, which is not in the body"))),
    };
    mask.iter().map(pick).collect()
}

/// For `#[serde(default, deserialize_with = "present")]`, which tells a field that is null from one that is absent.
pub fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

fn read_object(request: HttpRequest, payload: Payload) -> LocalBoxFuture<'static, actix_web::Result<Object>> {
    Box::pin(async move {
        let limits = service_of(&request).settings.limits;
        let (limit, setting) = if request.extensions().contains::<Caller>() {
            (limits.max_body_bytes, "DAGWIND_MAX_BODY_BYTES")
        } else {
            (MAX_ANONYMOUS_BODY_BYTES, "fixed, for requests without credentials")
        };
        let body = read_body(&request, payload, limit, setting).await?;
        let media_type = request.content_type().to_ascii_lowercase();
        if !body.is_empty() && media_type != "application/json" && !media_type.ends_with("+json") {
            return Err(Problem::unsupported_media_type("application/json", &media_type).into());
        }
        let text = str::from_utf8(&body).map_err(|error| Error::invalid(format!("the body is not UTF-8: {error}")))?;
        Ok(json_input::read_object("the body", text, &limits).map_err(Error::invalid)?)
    })
}

/// Reads `T` from `object`, and names the field at fault. `source` says where the object came from.
pub(super) fn typed<T: DeserializeOwned>(source: &str, object: Object) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(object)).map_err(|error| misread(source, &error))
}

fn misread(source: &str, error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
    Error::invalid(match error.path().iter().next() {
        Some(_) => format!("`{}` in {source}: {}", error.path(), error.inner()),
        None => format!("in {source}: {}", error.inner()),
    })
}
