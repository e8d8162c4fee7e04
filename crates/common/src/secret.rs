//! Passwords and tokens, which a configuration only refers to.

use std::path::PathBuf;

use serde::Deserialize;

/// Why a secret cannot be read. The message never contains the secret.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages document the variants")]
pub enum SecretError {
    #[error("cannot use {path}")]
    File { path: PathBuf, source: std::io::Error },
    #[error("the environment variable {0} is not set")]
    MissingVariable(String),
}

/// Where a secret is kept: `{ file = "PATH" }` or `{ env = "NAME" }`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "SecretSource")]
pub enum Secret {
    /// The contents of a file, without the trailing line ending.
    File(PathBuf),
    /// An environment variable.
    Env(String),
}

/// Accepts any value, because serde's own error message would quote a secret that was written inline.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum SecretSource {
    File { file: PathBuf },
    Env { env: String },
    Other(serde::de::IgnoredAny),
}

impl TryFrom<SecretSource> for Secret {
    type Error = &'static str;

    fn try_from(source: SecretSource) -> Result<Self, Self::Error> {
        match source {
            SecretSource::File { file } => Ok(Self::File(file)),
            SecretSource::Env { env } => Ok(Self::Env(env)),
            SecretSource::Other(_) => {
                Err(r#"a secret is given as { file = "PATH" } or { env = "NAME" }, never in place"#)
            }
        }
    }
}

impl Secret {
    /// Reads the secret.
    pub fn reveal(&self) -> Result<String, SecretError> {
        let text = match self {
            Self::File(path) => {
                std::fs::read_to_string(path).map_err(|source| SecretError::File { path: path.clone(), source })?
            }
            Self::Env(name) => std::env::var(name).map_err(|_| SecretError::MissingVariable(name.clone()))?,
        };
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }
}
