//! Generates the ONNX parser. `protox` reads the schema, so no `protoc` is needed.

const SCHEMA: &str = "src/onnx/schema.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed={SCHEMA}");
    prost_build::Config::new()
        // Weights stay slices of the file.
        .bytes(["."])
        // Most attributes are numbers, and should not pay for the size of these.
        .boxed(".onnx.AttributeProto.t")
        .boxed(".onnx.AttributeProto.g")
        .boxed(".onnx.AttributeProto.sparse_tensor")
        .compile_fds(protox::compile([SCHEMA], ["src/onnx"])?)?;
    Ok(())
}
