//! Reads ONNX files into the IR. It knows the builder and nothing else.
