//! Generates the gRPC code, with no `protoc` needed.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost::Message;

const PROTOS: [&str; 2] = ["dagwind.proto", "worker.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    PROTOS.iter().for_each(|file| println!("cargo::rerun-if-changed=openapi/{file}"));
    // These are embedded by macros, which cannot say so themselves.
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=clients/sdk/dagwind_sdk");
    let descriptors = protox::compile(PROTOS, ["openapi"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(descriptors)?)
}
