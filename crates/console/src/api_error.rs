//! The response to a failed request.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use flowwarden_store::Error;

/// An HTTP status, and a message for the operator.
pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn new(status: StatusCode, text: &str) -> Self {
        Self(status, text.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Refused(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Full => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        let message = match &rejection {
            JsonRejection::JsonDataError(error) => describe_invalid_value(&error.body_text(), "field"),
            JsonRejection::JsonSyntaxError(_) => "the body is not valid JSON".into(),
            JsonRejection::MissingJsonContentType(_) => "send the body as application/json".into(),
            _ => "the body is too long or incomplete".into(),
        };
        Self(rejection.status(), message)
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), describe_invalid_value(&rejection.body_text(), "parameter"))
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), "the address does not have a valid number or id")
    }
}

/// Rewrites axum's `Failed to deserialize ...: PATH: CAUSE at line ...`, which has no structured form, as a sentence.
fn describe_invalid_value(text: &str, noun: &str) -> String {
    let text = text.split_once(": ").map_or(text, |(_, rest)| rest);
    let (path, cause) = text.split_once(": ").filter(|(path, _)| !path.contains(' ')).unwrap_or(("", text));
    let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
    let quoted: Vec<_> = cause.split('`').skip(1).step_by(2).collect();
    match (cause.split(" `").next(), &quoted[..]) {
        (Some("unknown field"), [name, ..]) => format!("there is no {noun} `{name}`"),
        (Some("missing field"), [name, ..]) => format!("the {noun} `{name}` is missing"),
        (Some("unknown variant"), [_, choices @ ..]) => format!("`{path}` must be one of {}", choices.join(", ")),
        // The product's own types quote the value, and say what it should be.
        _ if cause.starts_with('"') => cause.into(),
        _ if path.is_empty() => "the request does not have the expected form".into(),
        _ => format!("`{path}` has a value of the wrong type, or one that is out of range"),
    }
}
