//! Rebuilds the crate when a built-in recipe is added or changed.

fn main() {
    println!("cargo::rerun-if-changed=recipes");
}
