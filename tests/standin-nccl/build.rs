//! Gives the library NCCL's name, and keeps it mapped: the driver may still hold its tasks.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnccl.so.2,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
