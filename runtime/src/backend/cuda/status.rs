//! What the driver's result codes mean for the user, once it has started.

use super::api::{Api, Failure};
use crate::{Code, Diagnostic};

/// The diagnostic for a failed call. A code that is not known here is given as its number.
/// The comments name each code as `cuda.h` does, less `CUDA_ERROR_`.
pub(super) fn diagnose(api: &Api, failure: Failure) -> Diagnostic {
    let (code, message, fix) = match failure.code {
        // OUT_OF_MEMORY
        2 => (
            Code::OutOfMemory,
            "the GPU is out of memory",
            "use smaller arrays, or stop what else `nvidia-smi` lists",
        ),
        // INVALID_IMAGE, NO_BINARY_FOR_GPU, INVALID_PTX
        200 | 209 | 218 => {
            (Code::JitRejected, "the driver's JIT refused a kernel", "install a ptxas")
        }
        // JIT_COMPILER_NOT_FOUND
        221 => (
            Code::NoAssembler,
            "there is no usable ptxas, and the driver's JIT compiler is missing",
            "install the driver's libnvidia-ptxjitcompiler.so.1",
        ),
        // UNSUPPORTED_PTX_VERSION
        222 => {
            (Code::PtxTooNew, "a kernel's PTX is newer than the driver's JIT", "install a ptxas")
        }
        // JIT_COMPILATION_DISABLED
        223 => (
            Code::NoAssembler,
            "there is no usable ptxas, and the driver's JIT compiler is turned off",
            "`unset CUDA_DISABLE_PTX_JIT CUDA_DISABLE_JIT`",
        ),
        // NOT_FOUND
        500 => {
            (Code::KernelMissing, "what the driver's JIT made lacks a kernel", "install a ptxas")
        }
        // The sticky errors, such as ILLEGAL_ADDRESS (700) and LAUNCH_FAILED (719). After one of
        // them the driver refuses all work in the process.
        214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 => (
            Code::DevicePoisoned,
            "a kernel faulted, and this process can no longer use the GPU",
            "run the same program on the device `sim`, which names the kernel and the line",
        ),
        // MPS_CONNECTION_FAILED, MPS_RPC_FAILURE, MPS_SERVER_NOT_READY
        805..=807 => (
            Code::MpsFailed,
            "the MPS daemon or its server does not answer",
            "restart MPS with `echo quit | sudo nvidia-cuda-mps-control; sudo nvidia-cuda-mps-control -d`, \
             or do without it by setting CUDA_MPS_PIPE_DIRECTORY to an empty folder",
        ),
        // MPS_MAX_CLIENTS_REACHED, MPS_MAX_CONNECTIONS_REACHED
        808 | 809 => (
            Code::MpsFailed,
            "the MPS server has no room for another client",
            "stop some of MPS's clients, or give each fewer connections by CUDA_DEVICE_MAX_CONNECTIONS",
        ),
        // MPS_CLIENT_TERMINATED, EXTERNAL_DEVICE
        810 | 911 => (
            Code::DevicePoisoned,
            "MPS or another device has ended this process's use of the GPU",
            "start the program again",
        ),
        _ => return unexplained(api, failure),
    };
    Diagnostic::new(code, message).with_evidence(api.describe(failure)).with_fix(fix)
}

/// Whether it is a sticky error that a kernel of ours could cause, unlike a failure of the hardware.
pub(super) fn is_a_kernels_fault(failure: &Failure) -> bool {
    // ILLEGAL_ADDRESS, LAUNCH_TIMEOUT, and from HARDWARE_STACK_ERROR to LAUNCH_FAILED, which is a trap.
    matches!(failure.code, 700 | 702 | 714..=719)
}

pub(super) fn unexplained(api: &Api, failure: Failure) -> Diagnostic {
    Diagnostic::new(Code::DriverError, api.describe(failure))
        .with_fix("check `nvidia-smi`, and look for Xid in `sudo dmesg`")
}
