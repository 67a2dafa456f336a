//! The server's settings, in the shape of Airflow's configuration.

use actix_web::{HttpRequest, HttpResponse, get, http::header, web::Path};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Api, Query, Routes, accept::Wanted};
use crate::{
    auth::Caller,
    service::{Error, Result},
    settings::Setting,
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_config).service(get_value);
}

#[derive(Serialize, ToSchema)]
struct Config {
    sections: Vec<ConfigSection>,
}

#[derive(Serialize, ToSchema)]
struct ConfigSection {
    name: String,
    options: Vec<ConfigOption>,
}

#[derive(Serialize, ToSchema)]
struct ConfigOption {
    /// The setting's variable, in lower case and without `DAGWIND_`.
    key: String,
    value: String,
}

impl Config {
    fn of<'a>(settings: impl Iterator<Item = &'a Setting>) -> Self {
        let mut sections: IndexMap<String, Vec<ConfigOption>> = IndexMap::new();
        for Setting { section, key, value } in settings.cloned() {
            sections.entry(section).or_default().push(ConfigOption { key, value });
        }
        Self { sections: sections.into_iter().map(|(name, options)| ConfigSection { name, options }).collect() }
    }

    fn text(&self) -> String {
        let line = |option: &ConfigOption| format!("{} = {}\n", option.key, option.value);
        let block = |it: &ConfigSection| format!("[{}]\n{}", it.name, it.options.iter().map(line).collect::<String>());
        self.sections.iter().map(block).collect::<Vec<_>>().join("\n")
    }

    /// `asked` says what was looked for.
    fn respond(self, request: &HttpRequest, asked: &str) -> Result<HttpResponse> {
        if self.sections.is_empty() {
            return Err(Error::not_found(format!("there is no {asked}, or it is secret")));
        }
        Ok(match Wanted::by(request) {
            Wanted::Text => HttpResponse::Ok().content_type(header::ContentType::plaintext()).body(self.text()),
            _ => HttpResponse::Ok().json(self),
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SectionFilter {
    /// Only this section.
    section: Option<String>,
}

/// Get this server's settings, other than the secret ones.
#[utoipa::path(
    tag = "Config",
    params(SectionFilter),
    responses((status = 200, content((Config = "application/json"), (String = "text/plain"))))
)]
#[get("/config")]
async fn get_config(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    Query(filter): Query<SectionFilter>,
) -> Result<HttpResponse> {
    let wanted = |setting: &&Setting| filter.section.as_ref().is_none_or(|section| setting.section == *section);
    let config = Config::of(api.configuration(&caller)?.iter().filter(wanted));
    config.respond(&request, &format!("section `{}`", filter.section.unwrap_or_default()))
}

/// Get one setting.
#[utoipa::path(
    tag = "Config",
    responses((status = 200, content((Config = "application/json"), (String = "text/plain"))))
)]
#[get("/config/section/{section}/option/{option}")]
async fn get_value(
    api: Api,
    caller: Caller,
    request: HttpRequest,
    path: Path<(String, String)>,
) -> Result<HttpResponse> {
    let (section, key) = path.into_inner();
    let config = Config::of(api.configuration(&caller)?.iter().filter(|it| it.section == section && it.key == key));
    config.respond(&request, &format!("setting `{key}` in section `{section}`"))
}
