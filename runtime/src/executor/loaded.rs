//! The kernels that a device has loaded, so that programs share those that they have in common.

use super::load_kernels;
use crate::backend::{Backend, Function};
use crate::{Result, lock};
use minxla_compiler::plan::Kernel;
use minxla_toolchain::cache::digest;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

/// A kernel stays loaded only for as long as some program holds it.
#[derive(Default)]
pub(crate) struct LoadedKernels(Mutex<HashMap<String, Weak<dyn Function>>>);

impl LoadedKernels {
    /// The loaded form of each of `kernels`, in order.
    pub fn load(
        &self,
        backend: &dyn Backend,
        kernels: &[Kernel],
    ) -> Result<Vec<Arc<dyn Function>>> {
        let keys = Vec::from_iter(kernels.iter().map(key));
        let known = {
            let loaded = lock(&self.0);
            Vec::from_iter(keys.iter().map(|key| loaded.get(key).and_then(Weak::upgrade)))
        };
        let missing = kernels.iter().zip(&known).filter(|(_, known)| known.is_none());
        let missing = Vec::from_iter(missing.map(|(kernel, _)| kernel));
        let mut fresh = load_kernels(backend, &missing)?.into_iter();
        let functions =
            Vec::from_iter(known.into_iter().filter_map(|it| it.or_else(|| fresh.next())));

        let mut loaded = lock(&self.0);
        loaded.retain(|_, function| function.strong_count() > 0);
        loaded.extend(keys.into_iter().zip(functions.iter().map(Arc::downgrade)));
        Ok(functions)
    }
}

/// All that a backend is told of `kernel`.
fn key(kernel: &Kernel) -> String {
    let Kernel { name, ptx, geometry, tensor_maps, .. } = kernel;
    format!("{} {name} {geometry:?} {tensor_maps:?}", digest(ptx.as_bytes()))
}
