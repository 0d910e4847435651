//! Layouts, and PJRT's extension that reports them.
//!
//! The runtime's arrays are all row-major. So an array in another layout is held as its transpose,
//! and a program that asks for one gets a transposition at that argument or result.

use crate::boundary::{entries, lend, lend_text, list};
use crate::error::{lack, misuse};
use crate::sys::*;
use crate::{Constant, Handle};
use minxla::Result;
use minxla_compiler::Type;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

/// The order of an array's axes in memory. There are no gaps and no tiles.
pub struct Layout {
    /// The axes, innermost first.
    pub minor_to_major: Vec<i64>,
    /// It is made when first wanted, since each upload makes a layout.
    text: OnceLock<String>,
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.minor_to_major == other.minor_to_major
    }
}

impl Layout {
    pub fn row_major(rank: usize) -> Self {
        Self::of((0..rank as i64).rev().collect())
    }

    fn of(minor_to_major: Vec<i64>) -> Self {
        Self { minor_to_major, text: OnceLock::new() }
    }

    /// XLA's notation, such as `{1,0}`. It is also the serialised form, which JAX asks for at each read.
    fn text(&self) -> &str {
        self.text.get_or_init(|| {
            let axes = Vec::from_iter(self.minor_to_major.iter().map(i64::to_string));
            format!("{{{}}}", axes.join(","))
        })
    }

    fn new(ty: &Type, order: &[i64]) -> Result<Self> {
        let rank = ty.rank();
        if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
            return Err(misuse(format!("{order:?} is no order of the axes of a {ty}")));
        }
        Ok(Self::of(order.to_vec()))
    }

    /// The layout that an `mhlo.layout_mode` attribute asks for.
    pub fn from_mode(ty: &Type, mode: Option<&str>) -> Result<Self> {
        let text = match mode {
            None | Some("default" | "auto") => return Ok(Self::row_major(ty.rank())),
            Some(text) => text,
        };
        let axes = text.trim_matches(['{', '}']).split_terminator(',');
        let order = axes.map(|axis| axis.trim().parse()).collect::<Result<Vec<_>, _>>();
        Self::new(ty, &order.map_err(|_| lack(&format!("the layout {text}")))?)
    }

    /// The caller's layout, unless that is null.
    ///
    /// # Safety
    ///
    /// `layout` must be null, or a layout with its lists.
    pub unsafe fn from_c(
        ty: &Type,
        layout: *const PJRT_Buffer_MemoryLayout,
    ) -> Result<Option<Self>> {
        // SAFETY: as the caller has promised.
        let Some(layout) = (unsafe { layout.as_ref() }) else { return Ok(None) };
        if layout.type_ != PJRT_Buffer_MemoryLayout_Type_Tiled {
            return Err(lack("layouts with strides"));
        }
        // SAFETY: the type says which member of the union is set.
        let tiled = unsafe { &layout.__bindgen_anon_1.tiled };
        if tiled.num_tiles != 0 {
            return Err(lack("layouts with tiles"));
        }
        // SAFETY: as the caller has promised.
        Self::new(ty, unsafe { list(tiled.minor_to_major, tiled.minor_to_major_size) }?).map(Some)
    }

    pub fn is_row_major(&self) -> bool {
        self.minor_to_major.iter().rev().is_sorted()
    }

    /// The axes, outermost first.
    pub fn major_to_minor(&self) -> Vec<usize> {
        self.minor_to_major.iter().rev().map(|&axis| axis as usize).collect()
    }

    /// Reorders one value for each axis, so that the outermost axis comes first.
    pub fn permute<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.minor_to_major.iter().rev().map(|&axis| values[axis as usize]).collect()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

/// The extension's table, which lives as long as the library. The caller only reads it.
pub fn extension() -> *mut PJRT_Extension_Base {
    static EXTENSION: LazyLock<Constant<PJRT_Layouts_Extension>> = LazyLock::new(|| {
        // SAFETY: it holds only numbers, pointers and optional functions.
        let mut extension: PJRT_Layouts_Extension = unsafe { std::mem::zeroed() };
        extension.base.struct_size = size_of::<PJRT_Layouts_Extension>();
        extension.base.type_ = PJRT_Extension_Type_Layouts;
        extension.base.next = crate::profiler::extension();
        fill(&mut extension);
        Constant(extension)
    });
    std::ptr::from_ref(&EXTENSION.0).cast_mut().cast()
}

unsafe extern "C" fn free_serialized(layout: *mut PJRT_Layouts_SerializedLayout) {
    // SAFETY: it is the reference that `Serialize` made, and the caller gives it up.
    drop(unsafe { Arc::from_raw(layout.cast::<Layout>()) });
}

entries! {
    in PJRT_Layouts_Extension:

    PJRT_Layouts_MemoryLayout_Destroy(args) {
        // SAFETY: the caller gives up a handle that it owns.
        unsafe { args.layout.destroy() }
    }
    PJRT_Layouts_MemoryLayout_Serialize(args) {
        let layout = args.layout.share()?;
        (args.serialized_bytes, args.serialized_bytes_size) = lend_text(layout.text());
        args.serialized_layout = Arc::into_raw(layout).cast_mut().cast();
        args.serialized_layout_deleter = Some(free_serialized)
    }
    PJRT_Layouts_PJRT_Client_GetDefaultLayout(args) {
        args.layout = Handle::owning(Layout::row_major(args.num_dims))
    }
    PJRT_Layouts_PJRT_Topology_GetDefaultLayout(args) {
        args.layout = Handle::owning(Layout::row_major(args.num_dims))
    }
    PJRT_Layouts_PJRT_Buffer_MemoryLayout(args) {
        args.layout = Handle::owning(args.buffer.get()?.shape.layout.clone())
    }
    PJRT_Layouts_PJRT_Executable_GetParameterLayouts(args) {
        let (layouts, count) = lend(&args.executable.get()?.parameters.layouts);
        args.layouts = layouts.cast_mut();
        args.num_parameters = count
    }
    PJRT_Layouts_PJRT_Executable_GetOutputLayouts(args) {
        let (layouts, count) = lend(&args.executable.get()?.outputs.layouts);
        args.layouts = layouts.cast_mut();
        args.num_outputs = count
    }
}
