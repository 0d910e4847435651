//! The cost model that chooses between machine code and the interpreter.
//!
//! Costs are cycles for each point of a sweep. They are estimates, and the same for every processor, since
//! the choice decides the order of a sum.

use super::arithmetic::{is_half, needs_routine};
use crate::DType;
use minxla_compiler::cpu::{Instruction, Kernel, Opcode, Stage, Sweep, Update};
use minxla_compiler::ops::{Binary, Elementwise};
use minxla_compiler::plan::Step;

/// If no sweep of a loop runs this often, it takes too many runs of the program to repay compiling.
const MIN_REPEATS: usize = 64;
/// The iterations that a loop is expected to take, if its trip count is not known.
const ASSUMED_TRIP_COUNT: usize = 1024;
/// In a loop, the interpreter's wider vectors make up for its overhead from this many points.
const MAX_INLINED_POINTS: usize = 2048;
/// One that the interpreter is slow at is inlined until it is large enough for threads to share.
const MAX_INLINED_SCATTERED_POINTS: usize = 1 << 16;
/// A sweep by itself must save this many cycles in each run.
const MIN_SAVING: f64 = 1e5;
/// A longer sweep takes too long to compile.
const MAX_INSTRUCTIONS: usize = 1024;

/// Decoding an instruction, for a whole block.
const DISPATCH: f64 = 30.0;
/// Starting on a run of neighbouring elements.
const RUN: f64 = 20.0;
const INTERPRETED_LANE: f64 = 0.1;
/// What compiled code saves besides on a lane of f32s, all of whose operations it has vectors for. Its
/// values stay in the processor's registers.
const KEPT_IN_REGISTER: f64 = 0.1;
/// Likewise for a load or a store. The interpreter waits for a whole run, where it computes meanwhile.
const OVERLAPPED_ACCESS: f64 = 0.3;
/// A lane that the interpreter loads or stores by itself.
const INTERPRETED_ELEMENT: f64 = 2.0;
const COMPILED_SCALAR: f64 = 0.3;
const COMPILED_VECTOR_LANE: f64 = 0.15;
/// What a lane adds by going through memory to a routine.
const ROUTINE_LANE: f64 = 1.0;
/// A compiled scan waits for each total in turn, where the interpreter has several in flight.
const SERIAL_SCAN_LANE: f64 = 1.0;
/// A 16-bit float is converted by integer arithmetic, lane by lane.
const HALF_CONVERSION_LANE: f64 = 3.0;

/// How many instructions it has once each polynomial is its constants and multiply-adds again.
pub(super) fn unfused_len(sweep: &Sweep) -> usize {
    let len = |instruction: &Instruction| match &instruction.opcode {
        Opcode::Polynomial(coefficients) => 2 * coefficients.len() - 1,
        _ => 1,
    };
    sweep.instructions.iter().map(len).sum()
}

pub(super) fn is_worth_inlining(sweep: &Sweep) -> bool {
    let points = sweep.points();
    points <= MAX_INLINED_POINTS
        || points <= MAX_INLINED_SCATTERED_POINTS && saving_per_point(sweep) > 0.0
}

pub(super) fn is_worth_compiling_step(step: &Step, kernels: &[Kernel]) -> bool {
    most_repeats(step, kernels) >= MIN_REPEATS
}

/// The most times that one run of `step` runs a sweep that could be inlined.
fn most_repeats(step: &Step, kernels: &[Kernel]) -> usize {
    let of_steps =
        |steps: &[Step]| steps.iter().map(|step| most_repeats(step, kernels)).fold(0, usize::max);
    match step {
        Step::Launch(launch) => {
            let mut stages = kernels[launch.kernel].stages.iter();
            stages.any(|it| matches!(it, Stage::Sweep(sweep) if is_worth_inlining(sweep))).into()
        }
        Step::Repeat { count, body } => of_steps(body).saturating_mul(*count),
        Step::While { test, body, .. } => {
            of_steps(test).max(of_steps(body)).saturating_mul(ASSUMED_TRIP_COUNT)
        }
        Step::Case { branches, .. } => branches.iter().map(|it| of_steps(it)).fold(0, usize::max),
        Step::Host(_) => 0,
    }
}

pub(super) fn is_worth_compiling_sweep(sweep: &Sweep) -> bool {
    saving_per_point(sweep) * sweep.points() as f64 >= MIN_SAVING
}

fn saving_per_point(sweep: &Sweep) -> f64 {
    if sweep.has_external_variables
        || unfused_len(sweep) > MAX_INSTRUCTIONS
        || needs_its_tiles(sweep)
    {
        return 0.0;
    }
    let row = sweep.vectorised.first().map_or(1, |it| it.tile);
    // Whether each register varies along a row. If not, both ways compute it once for the row.
    let mut varies = vec![false; sweep.register_count];
    let mut saving = 0.0;
    for instruction @ Instruction { opcode, args, result } in &sweep.instructions {
        let along = sweep.vectorised.first().zip(opcode.address());
        let moves = along.is_some_and(|(along, pattern)| pattern.origin.mentions(along.variable));
        let has_varying_offsets =
            args.get(usize::from(opcode.is_store())).is_some_and(|&it| varies[it]);
        varies[*result] = moves || opcode.is_store() || args.iter().any(|&it| varies[it]);

        let lane_saving = lane_saving(instruction, row, has_varying_offsets);
        saving += DISPATCH / sweep.lanes() as f64;
        saving += if varies[*result] { lane_saving } else { lane_saving / row as f64 };
    }
    saving
}

/// Whether the sweep needs its tiles, for the caches or for the accuracy of a sum. Compiled code has none.
fn needs_its_tiles(sweep: &Sweep) -> bool {
    let Some(innermost) = sweep.vectorised.first().filter(|it| it.tile < it.size) else {
        return false;
    };
    let (parallel, serial) = sweep.loops.split_at(sweep.parallel_loops);
    let is_blocked =
        sweep.vectorised.len() > 1 || parallel.contains(innermost) && !serial.is_empty();
    // The interpreter sums each tile by itself, so no accumulator grows far past its terms.
    let sums_floats = |instruction: &Instruction| match &instruction.opcode {
        Opcode::Store { memory, address, update: Update::Combine(Binary::Add) } => {
            memory.dtype.is_float()
                && !address.origin.mentions(innermost.variable)
                && instruction.args.len() == 1
        }
        _ => false,
    };
    is_blocked || sweep.instructions.iter().any(sums_floats)
}

/// What the interpreter spends on a lane of `instruction`, less what compiled code does.
fn lane_saving(instruction: &Instruction, row: usize, has_varying_offsets: bool) -> f64 {
    let compiled = |bytes: usize| {
        if bytes == size_of::<f32>() && row >= 8 { COMPILED_VECTOR_LANE } else { COMPILED_SCALAR }
    };
    let for_f32 = |dtype: DType, saving: f64| if dtype == DType::F32 { saving } else { 0.0 };
    match &instruction.opcode {
        Opcode::Splat(_) => 0.0,
        Opcode::Polynomial(coefficients) => {
            INTERPRETED_LANE - compiled(size_of::<f32>()) * (coefficients.len() - 1) as f64
        }
        Opcode::Repeat { times } => RUN / *times as f64,
        Opcode::Iota(pattern) => {
            INTERPRETED_LANE + (RUN / pattern.run_length as f64).min(INTERPRETED_ELEMENT)
                - COMPILED_SCALAR
        }
        &Opcode::Apply { op, dtype } if needs_routine(op, dtype) => {
            -ROUTINE_LANE * (16.0 / row as f64).max(1.0)
        }
        &Opcode::Apply { op: Elementwise::Convert(to), dtype } if is_half(dtype) || is_half(to) => {
            -HALF_CONVERSION_LANE
        }
        &Opcode::Apply { dtype, .. } => {
            INTERPRETED_LANE + for_f32(dtype, KEPT_IN_REGISTER) - compiled(dtype.bytes())
        }
        Opcode::Store { update: Update::Cumulate(_), .. } => -SERIAL_SCAN_LANE,
        Opcode::Load { memory, address } | Opcode::Store { memory, address, .. } => {
            if has_varying_offsets || address.run_length == 1 || !matches!(address.stride, 0 | 1) {
                return INTERPRETED_ELEMENT - 2.0 * COMPILED_SCALAR;
            }
            let interpreted = INTERPRETED_LANE + RUN / address.run_length as f64;
            interpreted + for_f32(memory.dtype, OVERLAPPED_ACCESS) - compiled(memory.dtype.bytes())
        }
    }
}
