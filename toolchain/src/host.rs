//! What kind of machine this is, and what its kernel says about NVIDIA's hardware.

use crate::Environment;
use crate::environment::read_lossy;
use crate::search::entries;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The machine behind an [`Environment`]. Each fact is read when it is asked for.
#[derive(Clone, Copy)]
pub struct Host<'a>(pub &'a Environment);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    Apptainer,
    Kubernetes,
    Podman,
    Docker,
}

impl Host<'_> {
    /// The generation of the Windows Subsystem for Linux that this is.
    pub(crate) fn wsl(self) -> Option<u32> {
        let kernel = self.0.read("/proc/sys/kernel/osrelease") + &self.0.read("/proc/version");
        // A kernel of the user's own making says neither.
        let has_gpu_bridge = self.has("/dev/dxg") || self.0.variable("WSL_DISTRO_NAME").is_some();
        match kernel.contains("-Microsoft") {
            true => Some(1),
            false => (kernel.contains("microsoft") || has_gpu_bridge).then_some(2),
        }
    }

    pub(crate) fn container(self) -> Option<Container> {
        let signs = [
            (self.has("/.singularity.d"), Container::Apptainer),
            (self.0.variable("KUBERNETES_SERVICE_HOST").is_some(), Container::Kubernetes),
            (self.has("/run/.containerenv"), Container::Podman),
            (self.has("/.dockerenv"), Container::Docker),
        ];
        signs.into_iter().find_map(|(seen, kind)| seen.then_some(kind))
    }

    /// `ubuntu`, `debian`, `nixos` and so on, or `jetson`.
    pub(crate) fn distribution(self) -> String {
        if self.has("/etc/nv_tegra_release") {
            return "jetson".into();
        }
        let release = self.0.read("/etc/os-release");
        let id = release.lines().find_map(|line| line.strip_prefix("ID="));
        id.unwrap_or("linux").trim_matches('"').into()
    }

    /// The release of NVIDIA's kernel module, such as `535.104.05`, if one is loaded.
    pub fn kernel_module(self) -> Option<String> {
        let texts = ["/proc/driver/nvidia/version", "/sys/module/nvidia/version"];
        let text = texts.map(|path| self.0.read(path)).join(" ");
        text.split_whitespace().find(|word| is_driver_release(word)).map(String::from)
    }

    /// The device nodes of the GPUs, such as `/dev/nvidia0`. `/dev/nvidiactl` proves nothing, since
    /// the driver library makes it when run as root.
    pub(crate) fn gpu_nodes(self) -> Vec<PathBuf> {
        let is_gpu = |path: &PathBuf| {
            let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix("nvidia"));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        entries(&self.0.system("/dev"), "nvidia").into_iter().filter(is_gpu).collect()
    }

    /// Whether the PCI bus has a display controller of NVIDIA's, if it can be listed.
    pub(crate) fn has_pci_gpu(self) -> Option<bool> {
        self.pci_gpus().map(|gpus| !gpus.is_empty())
    }

    fn pci_gpus(self) -> Option<Vec<PathBuf>> {
        let devices = entries(&self.0.system("/sys/bus/pci/devices"), "");
        let is_gpu = |device: &PathBuf| {
            read_lossy(&device.join("vendor")).starts_with("0x10de")
                && read_lossy(&device.join("class")).starts_with("0x03")
        };
        (!devices.is_empty()).then(|| devices.into_iter().filter(is_gpu).collect())
    }

    /// The PCI address of a GPU and the other kernel driver that holds it, if NVIDIA's holds none.
    pub(crate) fn foreign_holder(self) -> Option<(String, String)> {
        let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
        let held = |gpu: &PathBuf| name(gpu).zip(name(&gpu.join("driver").read_link().ok()?));
        let holders = Vec::from_iter(self.pci_gpus()?.iter().filter_map(held));
        holders.iter().all(|(_, driver)| driver != "nvidia").then(|| holders.into_iter().next())?
    }

    /// The running kernel's release, if its modules are listed and NVIDIA's is not among them.
    pub(crate) fn kernel_without_module(self) -> Option<String> {
        let release = self.0.read("/proc/sys/kernel/osrelease").trim().to_owned();
        let list = format!("/lib/modules/{release}/modules.dep");
        // Distributions add to its name, but none of the kernel's own modules starts so.
        let is_nvidias = |line: &str| {
            let file = line.split(':').next().and_then(|path| path.rsplit('/').next());
            ["nvidia.ko", "nvidia-current", "nvidia-tesla", "nvidia-uvm"]
                .iter()
                .any(|stem| file.is_some_and(|file| file.starts_with(stem)))
        };
        (self.has(&list) && !self.0.read(&list).lines().any(is_nvidias)).then_some(release)
    }

    /// The name of the group numbered `id`.
    pub(crate) fn group(self, id: u32) -> Option<String> {
        let (table, id) = (self.0.read("/etc/group"), id.to_string());
        let line = table.lines().find(|line| line.split(':').nth(2) == Some(&id))?;
        line.split(':').next().map(String::from)
    }

    /// The mount point that `path` lies under, if programs may not run from it.
    pub(crate) fn noexec_mount(self, path: &Path) -> Option<PathBuf> {
        let (table, path) = (self.0.read("/proc/self/mounts"), path.canonicalize().ok()?);
        let mounts = table.lines().filter_map(|line| {
            let [_, point, _, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((PathBuf::from(point.replace("\\040", " ")), options))
        });
        let (point, options) = mounts
            .filter(|(point, _)| path.starts_with(point))
            .max_by_key(|(point, _)| point.as_os_str().len())?;
        options.split(',').any(|option| option == "noexec").then_some(point)
    }

    fn has(self, path: &str) -> bool {
        self.0.system(path).exists()
    }
}

impl fmt::Display for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.distribution(), std::env::consts::ARCH)?;
        self.wsl().iter().try_for_each(|generation| write!(f, ", under WSL{generation}"))?;
        self.container().iter().try_for_each(|kind| write!(f, ", in a container ({kind:?})"))
    }
}

/// Whether `text` is like `535.104.05` or `440.100`, and unlike the `1.1` of WSL's and Jetson's
/// files.
pub(crate) fn is_driver_release(text: &str) -> bool {
    text.find('.') == Some(3) && text.split('.').all(|part| part.parse::<u32>().is_ok())
}

/// The libraries that this process has loaded. The loader finds a library by its SONAME among these
/// before it looks at any path, so another copy of one of them cannot be used.
pub(crate) fn loaded_libraries() -> Vec<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let paths = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        Some(PathBuf::from(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..])))
    });
    let mut paths: Vec<_> = paths.collect();
    paths.dedup();
    paths
}

/// Whether this process was forked and has started no program since.
pub(crate) fn is_forked() -> bool {
    const PF_FORKNOEXEC: u64 = 0x40;
    crate::process::status_field("self", 9).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}
