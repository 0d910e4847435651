//! What JAX's `cost_analysis`, `memory_analysis` and `as_text` are told of an executable.

use crate::Constant;
use crate::boundary::{entries, lend, lend_text};
use crate::error::misuse;
use crate::sys::*;
use minxla_compiler::Type;
use minxla_compiler::plan::{Place, Plan, Summary};
use minxla_compiler::stablehlo::Shardings;

pub struct Report {
    costs: Constant<[PJRT_NamedValue; 2]>,
    argument_bytes: usize,
    output_bytes: usize,
    /// Those of the outputs that are in the memory of arguments.
    alias_bytes: usize,
    scratch_bytes: usize,
    outline: String,
}

impl Report {
    /// As in XLA, the body of a loop counts once.
    pub fn new(
        plan: &Plan<()>,
        parameters: &[Type],
        outputs: &[Type],
        shardings: Option<&Shardings>,
    ) -> Self {
        let total = |figure: fn(&Summary) -> usize| -> f64 {
            plan.launches().iter().map(|it| figure(&plan.summaries[it.kernel]) as f64).sum()
        };
        let flops = cost("flops", 2.0 * total(|kernel| kernel.multiply_adds));
        let traffic = cost("bytes accessed", total(|kernel| kernel.traffic_bytes));
        let aliased =
            plan.outputs.iter().zip(outputs).filter(|(it, _)| matches!(it, Place::Input(_)));
        Self {
            costs: Constant([flops, traffic]),
            argument_bytes: total_bytes(parameters),
            output_bytes: total_bytes(outputs),
            alias_bytes: total_bytes(aliased.map(|(_, ty)| ty)),
            scratch_bytes: plan.arena_bytes,
            outline: plan.outline(parameters, outputs, shardings),
        }
    }
}

fn total_bytes<'a>(types: impl IntoIterator<Item = &'a Type>) -> usize {
    types.into_iter().map(Type::bytes).fold(0, usize::saturating_add)
}

fn cost(name: &'static str, value: f64) -> PJRT_NamedValue {
    PJRT_NamedValue {
        struct_size: size_of::<PJRT_NamedValue>(),
        extension_start: std::ptr::null_mut(),
        name: name.as_ptr().cast(),
        name_size: name.len(),
        type_: PJRT_NamedValue_kFloat,
        __bindgen_anon_1: PJRT_NamedValue__bindgen_ty_1 { float_value: value as f32 },
        value_size: 1,
    }
}

entries! {
    PJRT_Executable_GetCostAnalysis(args) {
        (args.properties, args.num_properties) = lend(&args.executable.get()?.report()?.costs.0)
    }
    PJRT_Executable_GetCompiledMemoryStats(args) {
        let executable = args.executable.share()?;
        let &Report { argument_bytes, output_bytes, alias_bytes, scratch_bytes, .. } =
            executable.report()?;
        let sizes = [argument_bytes, output_bytes - alias_bytes, scratch_bytes];
        let peak_bytes = sizes.into_iter().fold(0, usize::saturating_add) as i64;
        *args = PJRT_Executable_GetCompiledMemoryStats_Args {
            struct_size: args.struct_size,
            extension_start: args.extension_start,
            executable: crate::Handle::borrowing(&executable),
            generated_code_size_in_bytes: executable.code_bytes as i64,
            argument_size_in_bytes: argument_bytes as i64,
            output_size_in_bytes: output_bytes as i64,
            alias_size_in_bytes: alias_bytes as i64,
            temp_size_in_bytes: scratch_bytes as i64,
            peak_memory_in_bytes: peak_bytes,
            total_size_in_bytes: peak_bytes,
            // SAFETY: it holds only numbers and pointers.
            ..unsafe { std::mem::zeroed() }
        }
    }
    PJRT_Executable_OptimizedProgram(args) {
        let text = &args.executable.get()?.report()?.outline;
        // SAFETY: the caller vouches for the program.
        let program = unsafe { args.program.as_mut() }.ok_or_else(|| misuse("the program is null"))?;
        (program.format, program.format_size) = lend_text("mlir");
        // With no room, the caller asks only for the size.
        if !program.code.is_null() {
            if program.code_size < text.len() {
                return Err(misuse("there is no room for the program"));
            }
            // SAFETY: the caller has made room for that many bytes.
            unsafe { program.code.cast::<u8>().copy_from(text.as_ptr(), text.len()) };
        }
        program.code_size = text.len()
    }
}
