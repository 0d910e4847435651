//! The committed bindings are what bindgen makes of the headers.

use minxla_tests::{assert_file_holds, nvidia};
use std::path::Path;

fn of_header(header: &Path) -> bindgen::Builder {
    let compiler_headers =
        std::process::Command::new("cc").arg("-print-file-name=include").output().unwrap().stdout;
    bindgen::builder()
        .header(header.to_str().unwrap())
        .clang_arg(format!("-I{}", String::from_utf8(compiler_headers).unwrap().trim()))
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::Prettyplease)
        .disable_header_comment()
}

#[test]
#[ignore = "needs NVIDIA's software and libclang: run scripts/test"]
fn cudnn() {
    let includes = ["nvidia/cuda_runtime/include", "nvidia/cuda_nvcc/include"]
        .map(|path| nvidia::file("headers", path));
    let bindings = of_header(&nvidia::file("cudnn-9", "nvidia/cudnn/include/cudnn_graph.h"))
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_function(
            "cudnn(GetVersion|GetCudartVersion|GetErrorString|Create|Destroy|SetStream)",
        )
        .allowlist_function(
            "cudnnBackend(CreateDescriptor|DestroyDescriptor|[GS]etAttribute|Finalize|Execute)",
        )
        .allowlist_type("cudnn(DataType|ConvolutionMode|BackendHeurMode|BackendNumericalNote)_t")
        .allowlist_type("cudnn(PointwiseMode|NanPropagation)_t")
        .dynamic_library_name("Api")
        .dynamic_link_require_all(true);
    assert_file_holds("cudnn/src/sys.rs", &bindings.generate().unwrap().to_string());
}

#[test]
#[ignore = "needs NVIDIA's software and libclang: run scripts/test"]
fn nccl() {
    let includes = ["nvidia/cuda_runtime/include", "nvidia/cuda_nvcc/include"]
        .map(|path| nvidia::file("headers", path));
    let bindings = of_header(&nvidia::file("nccl", "nvidia/nccl/include/nccl.h"))
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        // These include a header of another package, and declare nothing that is needed.
        .clang_args(["-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__", "-D__CUDA_FP8_H__"])
        .allowlist_function("ncclGet(UniqueId|ErrorString|LastError)")
        .allowlist_function("ncclComm(InitRankConfig|Finalize|Abort|GetAsyncError)")
        .allowlist_function("nccl(AllReduce|AllGather|ReduceScatter|Send|Recv|GroupStart|GroupEnd)")
        .allowlist_var("NCCL_API_MAGIC")
        .dynamic_library_name("Api")
        .dynamic_link_require_all(true);
    assert_file_holds("nccl/src/sys.rs", &bindings.generate().unwrap().to_string());
}

/// A pointer to one of the header's opaque types becomes a `Handle` of the plugin's own.
#[test]
#[ignore = "needs PJRT's header and libclang: run scripts/test"]
fn pjrt() {
    let handles = [
        ("Client", "Client"),
        ("DeviceDescription", "Device"),
        ("Device", "Device"),
        ("Memory", "Memory"),
        ("Layouts_MemoryLayout", "Layout"),
        ("Buffer", "Buffer"),
        ("Event", "Event"),
        ("Executable", "Executable"),
        ("LoadedExecutable", "Executable"),
    ];
    // The extension's header includes the main one by its path in XLA's tree.
    let extension = nvidia::file("pjrt", "pjrt_c_api_layouts_extension.h");
    let extension = std::fs::read_to_string(extension).unwrap().replace("xla/pjrt/c/", "");
    let builder = of_header(&nvidia::file("pjrt", "pjrt_c_api.h"))
        .header_contents("layouts.h", &extension)
        .clang_arg(format!("-I{}", nvidia::file("pjrt", "").display()))
        .allowlist_type("PJRT_(Api|Memory_FunctionTable|Layouts_Extension)")
        .allowlist_var("PJRT_API_M.*")
        .derive_debug(false)
        .no_copy("PJRT_.*_Args")
        .raw_line(
            "use crate::{Buffer, Client, Device, Event, Executable, Handle, Layout, Memory};",
        );
    let builder =
        handles.iter().fold(builder, |it, (name, _)| it.blocklist_type(format!("PJRT_{name}")));
    let mut text = builder.generate().unwrap().to_string();
    for (name, own) in handles {
        for pointer in ["mut", "const"].map(|kind| format!("*{kind} PJRT_{name},")) {
            text = text.replace(&pointer, &format!("Handle<{own}>,"));
        }
    }
    assert_file_holds("pjrt/src/sys.rs", &text);
}
