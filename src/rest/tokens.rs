//! JWTs for users, and tokens for pipelines and workers.

use actix_web::{HttpRequest, HttpResponse, delete, get, post, web::Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, Json, Moment, Paging, Query, Routes, gate::peer_of, roles::ActionResource};
use crate::{
    auth::{Caller, stock::Scope},
    model::time::Span,
    service::{
        Result,
        tokens::{self, OwnedToken},
    },
};

pub(super) fn routes(routes: &mut Routes) {
    routes.service(get_tokens).service(post_token).service(get_token).service(delete_token);
}

#[derive(Deserialize, ToSchema)]
struct Login {
    username: String,
    password: String,
}

#[derive(Serialize, ToSchema)]
struct AccessToken {
    /// Send it as `Authorization: Bearer ...`.
    access_token: String,
    expires_at: Moment,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    /// Shown in the audit log, after the name of its user.
    name: String,
    #[serde(default)]
    scopes: Vec<Scope>,
    /// Narrows the scopes `read` and `trigger` to these DAGs.
    #[serde(default)]
    dag_ids: Vec<String>,
    /// Rights beside those of the scopes.
    #[serde(default)]
    actions: Vec<ActionResource>,
    /// Seconds, or text such as `30d`. 90 days by default.
    #[schema(value_type = Option<String>)]
    expires_in: Option<Span>,
}

#[derive(Serialize, ToSchema)]
struct Token {
    id: i64,
    name: String,
    /// The user who made it. It can never do more than they can.
    owner: String,
    actions: Vec<ActionResource>,
    created_at: Moment,
    expires_at: Moment,
    /// Send it as `Authorization: Bearer ...`. Only the reply that creates the token has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl From<OwnedToken> for Token {
    fn from(OwnedToken { token, owner }: OwnedToken) -> Self {
        Self {
            id: token.id,
            name: token.name,
            owner,
            actions: ActionResource::list(&token.rights),
            created_at: token.created_at.into(),
            expires_at: token.expires_at.into(),
            token: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct TokenCollection {
    tokens: Vec<Token>,
    total_entries: i64,
}

/// Get a JWT for a password.
#[utoipa::path(tag = "Token", responses((status = 200, body = AccessToken)))]
#[post("/auth/token")]
pub(super) async fn post_auth_token(
    api: Api,
    request: HttpRequest,
    Json(login): Json<Login>,
) -> Result<Json<AccessToken>> {
    let (access_token, expires_at) = api.log_in(&login.username, &login.password, &peer_of(&request)).await?;
    Ok(Json(AccessToken { access_token, expires_at: expires_at.into() }))
}

/// List your tokens, or everyone's if you may read `Tokens`.
#[utoipa::path(tag = "Token", params(Paging), responses((status = 200, body = TokenCollection)))]
#[get("/tokens")]
async fn get_tokens(api: Api, caller: Caller, Query(paging): Query<Paging>) -> Result<Json<TokenCollection>> {
    let listed = api.tokens(&caller, paging.page(&[("id", ())])?).await?.map(Token::from);
    Ok(Json(TokenCollection { tokens: listed.items, total_entries: listed.total }))
}

/// Create a token with some of your rights.
#[utoipa::path(tag = "Token", responses((status = 200, body = Token)))]
#[post("/tokens")]
async fn post_token(api: Api, caller: Caller, Json(body): Json<NewToken>) -> Result<Json<Token>> {
    let new = tokens::NewToken {
        name: body.name,
        scopes: body.scopes,
        dag_ids: body.dag_ids.into_iter().map(Into::into).collect(),
        rights: ActionResource::read(&body.actions)?,
        lifetime: body.expires_in,
    };
    let (token, secret) = api.create_token(&caller, new).await?;
    Ok(Json(Token { token: Some(secret), ..token.into() }))
}

/// Get what is known of a token, which is not the token itself.
#[utoipa::path(tag = "Token", responses((status = 200, body = Token)))]
#[get("/tokens/{token_id}")]
async fn get_token(api: Api, caller: Caller, id: Path<i64>) -> Result<Json<Token>> {
    Ok(Json(api.token(&caller, *id).await?.into()))
}

/// Revoke a token. Its open streams end.
#[utoipa::path(tag = "Token", responses((status = 204)))]
#[delete("/tokens/{token_id}")]
async fn delete_token(api: Api, caller: Caller, id: Path<i64>) -> Result<HttpResponse> {
    api.revoke_token(&caller, *id).await?;
    Ok(HttpResponse::NoContent().finish())
}
