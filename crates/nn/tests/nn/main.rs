//! Tests of the networks through their public interface.

mod cases;
mod compression;
mod determinism;
mod gradients;
mod pytorch;
mod relevance;
mod training;
mod validation;
