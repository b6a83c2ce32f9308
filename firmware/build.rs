//! Passes the selected board's memory map to the linker.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=memory");
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let Some(board) = features.split(',').find(|name| ["mps2", "weact-h743"].contains(name)) else {
        return Ok(());
    };

    let output_directory = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let linker_script =
        fs::read_to_string(format!("memory/{board}.x"))? + &fs::read_to_string("memory/sections.x")?;
    fs::write(output_directory.join("memory.x"), linker_script)?;
    println!("cargo::rustc-link-search={}", output_directory.display());
    for argument in ["-Tlink.x", "-Tdefmt.x", "--nmagic"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}
