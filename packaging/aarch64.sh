# shellcheck shell=bash
# Sourced by the scripts that build for 64-bit ARM. They need Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.

aarch64='aarch64-unknown-linux-gnu'

# Runs a cargo command for a static release build, and any binary that it starts under qemu.
cargo_aarch64() (
    [ -d "$(rustc --print sysroot)/lib/rustlib/$aarch64" ] || rustup target add $aarch64
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{LINKER=aarch64-linux-gnu-gcc,RUNNER=qemu-aarch64}
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS='-C target-feature=+crt-static'
    cargo "$1" --release --locked --target $aarch64 "${@:2}"
)
