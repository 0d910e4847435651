//! The GPU and the driver that a piece must suit, and the packages that would suit them.

use crate::Version;

/// What is known of the GPU and its driver. Whatever is unknown rules nothing out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Platform {
    /// The compute capability: 90 stands for sm_90.
    pub sm: Option<u32>,
    /// The CUDA release that the driver is for.
    pub driver: Option<Version>,
}

impl Platform {
    /// The oldest GPU that CUDA 13, and cuDNN from 9.11, still serve.
    pub(crate) const TURING: u32 = 75;

    /// The driver's release, if that is too old to run what was built with CUDA `major`.
    pub(crate) fn driver_before(self, major: u32) -> Option<Version> {
        self.driver.filter(|driver| driver.0 < major)
    }

    /// Whether the libraries of CUDA `major` have code for the GPU.
    pub(crate) fn is_served_by(self, major: u32) -> bool {
        !(major >= 13 && self.predates_turing() || major < 12 && self.sm >= Some(100))
    }

    fn predates_turing(self) -> bool {
        self.sm.is_some_and(|sm| sm < Self::TURING)
    }

    /// The CUDA major whose packages to recommend.
    fn major(self) -> u32 {
        let newest = if self.predates_turing() { 12 } else { u32::MAX };
        self.driver.map_or(12, |driver| driver.0).clamp(11, newest)
    }

    /// The command that installs a ptxas for it.
    pub fn install_ptxas(self) -> String {
        match self.major() {
            major @ ..=12 => format!("`pip install --upgrade nvidia-cuda-nvcc-cu{major}`"),
            major => format!("`pip install --upgrade 'nvidia-cuda-nvcc=={major}.*'`"),
        }
    }

    /// The command that installs an NCCL for it.
    pub(crate) fn install_nccl(self) -> String {
        format!("`pip install --upgrade nvidia-nccl-cu{}`", self.major())
    }

    /// The CUDA major and the versions of the cuDNN to recommend.
    pub(crate) fn cudnn(self) -> (u32, &'static str) {
        (self.major(), if self.predates_turing() { "9.10.2.*" } else { "9.*" })
    }

    /// pip's name for that cuDNN, which brings its cuBLAS.
    pub(crate) fn cudnn_package(self) -> String {
        let (major, version) = self.cudnn();
        format!("'nvidia-cudnn-cu{major}=={version}'")
    }
}

/// The command that installs the cuBLAS of a CUDA major.
pub(crate) fn install_cublas(major: u32) -> String {
    match major {
        ..=12 => format!("`pip install --force-reinstall nvidia-cublas-cu{major}`"),
        _ => format!("`pip install --force-reinstall 'nvidia-cublas=={major}.*'`"),
    }
}
