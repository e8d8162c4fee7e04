//! Tests of the crate through its public interface.

mod data;
mod learners;
mod recipes;
mod reference;
mod trees;
