//! Exporting a model to other runtimes.

use crate::{Model, Result};

/// Serializes `model` as an ONNX file that includes its preprocessing steps. Instance-based learners are an error.
pub fn export_onnx(model: &Model) -> Result<Vec<u8>> {
    Ok(flowwarden_export::to_onnx(model)?)
}
