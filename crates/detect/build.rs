//! Packs the IEEE's registry of MAC addresses into one text, with a line for each block in the order of their prefixes.
//!
//! Linked as it is, the registry's 170,000 pointers would be relocated at every start, which takes 9 MB of memory.

fn main() -> std::io::Result<()> {
    let to_line = |(prefix, block): (&&str, &oui_data::OuiData)| {
        format!("{prefix} {}\n", Vec::from_iter(block.organization().split_whitespace()).join(" "))
    };
    let mut lines: Vec<_> = oui_data::OUI_ENTRIES.entries().map(to_line).collect();
    lines.sort_unstable();
    println!("cargo::rerun-if-changed=build.rs");
    let directory = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    std::fs::write(std::path::Path::new(&directory).join("vendors.txt"), lines.concat())
}
