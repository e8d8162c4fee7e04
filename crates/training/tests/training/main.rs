//! Training on traffic, through the crate's public interface.

mod built_in;
mod traffic;
mod trials;
