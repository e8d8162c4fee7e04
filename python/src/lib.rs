//! The extension module `flowwarden._native`.
//!
//! It converts between Python objects and the types of the `flowwarden` library, and calls that library through
//! [`runtime::run_detached`]. Arrays cross the boundary as NumPy arrays, and nested options and results as JSON. The
//! public interface is the Python code in `flowwarden/`, and `flowwarden/_native.pyi` declares this module's types.

mod array;
mod error;
mod input;
mod model;
mod resampling;
mod runtime;
mod tables;
mod traffic;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::input::Input;
    #[pymodule_export]
    use crate::model::{Model, fit, list_recipes};
    #[pymodule_export]
    use crate::resampling::{draw_interpolations, mark_noisy_rows, write_interpolations};
    #[pymodule_export]
    use crate::tables::{inspect, read_table};
    #[pymodule_export]
    use crate::traffic::{detect, read_flows};

    #[pymodule_init]
    fn add_version(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
