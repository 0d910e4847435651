//! Why a driver that has loaded does not start.
//!
//! Its result codes are too coarse to act on: 100 stands for a missing GPU, a hidden one, a locked
//! one, and on old drivers for a mismatch. The machine tells them apart.

use super::Library;
use super::remedy::{NO_GPU, WINDOWS_DRIVER, localise, pass_gpu};
use crate::text::word;
use crate::{Code, Diagnostic, Host, Severity, Version, host};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

/// The cause of the result `status` from `cuInit` or from making a context, if it is a known one.
pub fn why_not_started(host: Host, library: &Library, status: u32) -> Option<Diagnostic> {
    let say = |code, message, fix| Some(Diagnostic::new(code, message).with_fix(fix));
    let cause = match status {
        2 => Some(no_room(host)),
        3 if host::is_forked() => Some(forked()),
        34 => return Some(super::stub(&library.location).with_severity(Severity::Error)),
        46 => say(
            Code::DeviceBusy,
            "the GPU is in exclusive mode, and another process has it",
            "stop the process that `nvidia-smi` lists, or `sudo nvidia-smi --compute-mode=DEFAULT`",
        ),
        100 => hidden(host, false)
            .or_else(|| locked(host))
            .or_else(|| differing(host, library).then(|| mismatch(host, library)))
            .or_else(|| hidden(host, !host.gpu_nodes().is_empty() && names_a_uuid(host)))
            .or_else(|| Some(absent(host, library))),
        101 => hidden(host, true),
        304 | 800 => locked(host),
        802 => say(
            Code::FabricManagerMissing,
            "these GPUs are joined by NVSwitch, and Fabric Manager is not running",
            "`sudo systemctl enable --now nvidia-fabricmanager`, at the driver's own version",
        ),
        803 | 804 => Some(mismatch(host, library)),
        999 => locked(host).or_else(|| {
            say(
                Code::UvmBroken,
                "the driver cannot start; the usual cause is its nvidia-uvm module, after a suspend",
                "`sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm`, or reboot",
            )
        }),
        _ => None,
    };
    cause.map(|cause| localise(host, cause))
}

/// The error for any use of the driver in a child of `fork`.
pub fn forked() -> Diagnostic {
    Diagnostic::new(Code::ForkedProcess, "this process was forked from one that had started CUDA")
        .with_fix("start the child as a new program (in Python, with `spawn`), or fork before using the GPU")
}

fn names_a_uuid(host: Host) -> bool {
    let value = host.0.variable("CUDA_VISIBLE_DEVICES").unwrap_or_default().as_encoded_bytes();
    value.starts_with(b"GPU-") || value.starts_with(b"MIG-")
}

/// The variable is the driver's to parse. Unless it `is_last_suspect`, it is blamed only if it
/// plainly names no GPU.
fn hidden(host: Host, is_last_suspect: bool) -> Option<Diagnostic> {
    let value = host.0.even_empty("CUDA_VISIBLE_DEVICES")?;
    let (text, gpus) = (value.to_string_lossy(), host.gpu_nodes().len());
    let first = text.split(',').next().unwrap_or_default();
    let hides = match first.trim().parse::<usize>() {
        Ok(number) => gpus > 0 && number >= gpus,
        Err(_) => !names_a_uuid(host),
    };
    let message = format!("CUDA_VISIBLE_DEVICES={} hides every GPU", word(value));
    let fix = "`unset CUDA_VISIBLE_DEVICES`, or set it to numbers or UUIDs from `nvidia-smi -L`";
    (hides || is_last_suspect).then(|| Diagnostic::new(Code::DevicesHidden, message).with_fix(fix))
}

/// A scheduler may lock the GPUs of other jobs, so one open GPU is enough.
fn locked(host: Host) -> Option<Diagnostic> {
    let is_locked = |node: &std::path::PathBuf| {
        let opened = File::options().read(true).write(true).open(node);
        opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let gpus = host.gpu_nodes();
    let shared = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvmap"].map(|it| host.0.system(it));
    let a_gpu = gpus.first().filter(|_| gpus.iter().all(is_locked));
    let node = a_gpu.or_else(|| shared.iter().find(|node| is_locked(node)))?;

    let metadata = node.metadata().ok()?;
    let group = host.group(metadata.gid()).filter(|name| name != "root");
    let fix = match (metadata.mode() & 0o666, group) {
        (0o666, _) => {
            "ask the scheduler for a GPU, as with `srun --gpus=1`, or restart the container".into()
        }
        (mode, Some(group)) if mode & 0o060 == 0o060 => {
            format!("`sudo usermod -aG {group} $USER`, and log in again")
        }
        _ => "`sudo chmod a+rw /dev/nvidia*`".to_owned(),
    };
    let evidence = format!("{} has mode {:03o}", word(node), metadata.mode() & 0o777);
    let error = Diagnostic::new(Code::DevicePermission, "this user may not open the GPU");
    Some(error.with_evidence(evidence).with_fix(fix))
}

fn differing(host: Host, library: &Library) -> bool {
    host.kernel_module().zip(library.release.as_ref()).is_some_and(|(module, it)| module != *it)
}

fn mismatch(host: Host, library: &Library) -> Diagnostic {
    let releases = library.release.clone().zip(host.kernel_module()).filter(|(a, b)| a != b);
    let message = match &releases {
        Some((ours, module)) => {
            format!("the driver library is {ours}, and the kernel module is {module}")
        }
        None => "the driver library and the kernel module are of different releases".into(),
    };
    let is_compat =
        library.location.real_path().iter().any(|it| it == "compat" || it == "cuda-compat");
    let fix = match releases {
        _ if library.location.setting().is_some() => "`unset MINXLA_DRIVER`, or else reboot".into(),
        _ if is_compat => {
            "this is a `compat` library: set MINXLA_DRIVER to the host's own libcuda.so.1".into()
        }
        Some((ours, module)) if Version::parse(&ours) < Version::parse(&module) => {
            format!("install the libraries of NVIDIA's driver {module}, and reboot")
        }
        _ => "`sudo reboot`, so that the upgraded kernel module is loaded".to_owned(),
    };
    let module = host.kernel_module().map(|module| format!("the kernel module is {module}"));
    let known = module.filter(|module| !message.ends_with(module)).unwrap_or_default();
    Diagnostic::new(Code::DriverMismatch, message).with_evidence(known).with_fix(fix)
}

/// Nothing has been allocated yet, so the program's own arrays are not the cause.
fn no_room(host: Host) -> Diagnostic {
    let fix = if host.wsl().is_some() {
        "update NVIDIA's Windows driver and run `wsl --update` and `wsl --shutdown` in Windows; \
         with several GPUs, name one in CUDA_VISIBLE_DEVICES"
    } else {
        "stop what `nvidia-smi` lists; lift any `ulimit -v`, since CUDA reserves much address space; \
         under AddressSanitizer, `export ASAN_OPTIONS=protect_shadow_gap=0`"
    };
    Diagnostic::new(Code::OutOfMemory, "the driver ran out of memory as it started").with_fix(fix)
}

/// Why NVIDIA's kernel module does not have the card, where loading it would not help.
fn not_bound(host: Host) -> Option<(String, String)> {
    let holder = host.foreign_holder();
    let held = holder.as_ref().map(|(card, driver)| format!("{driver} holds the GPU at {card}"));
    let unbuilt = host.kernel_without_module().filter(|_| host.kernel_module().is_none());
    let is_passed_through = |driver: &str| driver.contains("vfio") || driver.contains("stub");
    Some(match (holder, unbuilt) {
        (Some((card, driver)), _) if is_passed_through(&driver) => (
            format!("{}, to pass it to a virtual machine", held?),
            format!(
                "`sudo driverctl unset-override {card}`, or take its ID from {driver}'s options in \
                 /etc/modprobe.d and the kernel's command line, and reboot"
            ),
        ),
        (_, Some(release)) => (
            format!(
                "NVIDIA's module is not built for the running kernel, {release}{}",
                held.map(|it| format!(", and {it}")).unwrap_or_default()
            ),
            "install that kernel's headers, rebuild it with `sudo dkms autoinstall` \
             (on Fedora, `sudo akmods --force`), and reboot"
                .into(),
        ),
        (Some((_, driver)), None) => (
            held?,
            format!(
                "put `blacklist {driver}` in /etc/modprobe.d/blacklist-{driver}.conf, rebuild the initramfs \
                 with `sudo update-initramfs -u` or `sudo dracut --force`, and reboot"
            ),
        ),
        (None, None) => return None,
    })
}

fn absent(host: Host, library: &Library) -> Diagnostic {
    let error = Diagnostic::new(Code::NoDevice, "the driver finds no GPU");
    let is_bare_metal = host.wsl().is_none() && host.container().is_none();
    if is_bare_metal
        && host.has_pci_gpu() != Some(false)
        && let Some((evidence, fix)) = not_bound(host)
    {
        return error.with_evidence(evidence).with_fix(fix);
    }
    let (evidence, fix) = match (host.wsl(), host.container()) {
        (Some(_), _) if library.release.is_some() => {
            ("this is WSL, where a Linux driver reaches no GPU", WINDOWS_DRIVER)
        }
        (None, Some(container)) if host.gpu_nodes().is_empty() => {
            ("this is a container, and it has no /dev/nvidia0", pass_gpu(container))
        }
        (None, None) if host.has_pci_gpu() == Some(false) => NO_GPU,
        (None, None) if host.kernel_module().is_none() => (
            "NVIDIA's kernel module is not loaded",
            "`sudo modprobe nvidia`; with Secure Boot it must be signed",
        ),
        _ => ("", "check that `nvidia-smi -L` lists a GPU"),
    };
    error.with_evidence(evidence).with_fix(fix)
}
