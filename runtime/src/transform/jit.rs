//! Tracing and compiling a function once, for many calls.

use super::{Function, placeholder, trace};
use crate::device::{Footprint, ProgramCache};
use crate::tree::{self, Outline, Tree, copy, nodes, rebuild};
use crate::{Array, Code, DType, Diagnostic, Result, Severity};
use minxla_compiler::Type;
use std::panic::Location;
use std::sync::Arc;

/// What a function has done on placeholders.
struct Traced<R> {
    /// What it returned, without the arrays.
    template: R,
    function: Function,
}

impl<R> Footprint for Arc<Traced<R>> {
    fn host_bytes(&self) -> usize {
        self.function.host_bytes()
    }
}

/// The traces of one function.
struct Traces<R> {
    known: ProgramCache<Outline, Arc<Traced<R>>>,
    caller: &'static Location<'static>,
}

impl<R: Tree> Traces<R> {
    #[track_caller]
    fn new() -> Self {
        Self { known: ProgramCache::default(), caller: Location::caller() }
    }

    /// The trace of `f` for `args`, whose first `donated` arrays it may overwrite. An error comes with what
    /// `f` returned.
    fn get<A: Tree>(
        &self,
        f: impl FnOnce(&A) -> R,
        args: &A,
        donated: usize,
    ) -> Result<Arc<Traced<R>>, (R, Diagnostic)> {
        let outline = Outline::of(args);
        if let Some(traced) = self.known.get(&outline) {
            return Ok(traced);
        }
        let (result, source) = trace(f, args);
        let template = hollow(&result);
        let mut source = source.map_err(|error| (result, error))?;
        source.graph.donated = (0..donated).collect();

        // The placeholders of an outer transform mean nothing once that has returned.
        let is_reusable = !source.leaves.iter().any(|leaf| leaf.traced);
        let note = self.known.with_keys(|known| why_again(&outline, known, self.caller));
        let traced = Arc::new(Traced { template, function: Function::new(source, note) });
        Ok(if is_reusable { self.known.insert(outline, traced) } else { traced })
    }
}

/// A tree like `tree` that keeps none of its arrays alive.
pub(super) fn hollow<T: Tree>(tree: &T) -> T {
    let hole = Array::new(Ok(placeholder(Type::new(DType::Bool, []))));
    tree::map(tree, |_| hole.clone())
}

/// Why an argument with `outline` is none of the `known`, if there are any.
fn why_again(
    outline: &Outline,
    known: &mut dyn Iterator<Item = &Outline>,
    caller: &Location,
) -> Option<Diagnostic> {
    let nearest =
        known.map(|it| it.differences(outline)).min_by_key(|it| (it.len(), it.first().cloned()))?;
    let message = format!("jit compiled again for its argument: {}", nearest.first()?);
    let note = Diagnostic::new(Code::Recompiled, message).with_severity(Severity::Note);
    let fix = "if it recurs, pad inputs to a few fixed sizes, as `pad_to_bucket` does";
    Some(note.with_caller(caller).with_fix(fix))
}

/// The same function, traced and compiled once for each set of argument types, and started as soon
/// as it is called. Arrays that it captures are fixed when it is traced. If it has to compile again,
/// the device's [findings](crate::Device::findings) say why. Once its programs take 32 MiB, it forgets
/// those that are used least.
///
/// The result is `Send` and `Sync` if `f` and what it returns are.
///
/// ```
/// # use minxla::{Array, jit};
/// let axpy = jit(|(a, x, y): &(Array, Array, Array)| a * x + y);
/// let x = Array::from_slice([2], &[1f32, 2.0]);
/// assert_eq!(axpy(&(Array::from(2f32), x.clone(), x)).to_vec::<f32>()?, [3.0, 6.0]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn jit<A: Tree, R: Tree>(f: impl Fn(&A) -> R) -> impl Fn(&A) -> R {
    let traces = Traces::new();
    move |args| match traces.get(&f, args, 0) {
        Ok(traced) => {
            let results = nodes(args).and_then(|args| traced.function.call(args));
            rebuild(&traced.template, results, traces.caller)
        }
        Err((result, error)) => rebuild(&result, Err(error), traces.caller),
    }
}

/// [`jit`] for a function that updates some state, such as a KV cache, or weights and their optimiser.
///
/// The new state takes the memory of the old, so an update of one row costs one row. An array that is
/// still held anywhere else is copied first, and so never changes.
///
/// If a call fails, the state is as it was. Only after a failure of the device itself may it hold the error.
///
/// ```
/// # use minxla::{Array, DType, jit_mut};
/// let count = jit_mut(|counts: &mut Array, bin: &Array| {
///     *counts = counts.add_at(bin, 1);
///     counts.sum_all()
/// });
/// let mut counts = Array::zeros([3], DType::I32);
/// count(&mut counts, &Array::from(2))?;
/// let earlier = counts.clone();
/// assert_eq!(count(&mut counts, &Array::from(0))?.item::<i32>()?, 2);
/// assert_eq!(earlier.to_vec::<i32>()?, [0, 0, 1]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[track_caller]
pub fn jit_mut<S: Tree, A: Tree, R: Tree>(
    f: impl Fn(&mut S, &A) -> R,
) -> impl Fn(&mut S, &A) -> Result<R> {
    let traces = Traces::new();
    move |state, args| {
        let caller = traces.caller;
        let (mut donated, lent) = (nodes(state)?, nodes(args)?);
        let pure = |(state, args): &(S, A)| {
            let mut state = copy(state);
            let result = f(&mut state, args);
            (state, result)
        };
        let traced = traces.get(pure, &(copy(state), copy(args)), donated.len());
        let traced = traced.map_err(|(_, error)| error.with_caller(caller))?;

        *state = hollow(state);
        match traced.function.call_donating(&mut donated, lent) {
            Ok(results) => {
                let (next, result) = rebuild(&traced.template, Ok(results), caller);
                *state = next;
                Ok(result)
            }
            Err(error) => {
                let kept = if donated.is_empty() { Err(error.clone()) } else { Ok(donated) };
                *state = rebuild(state, kept, caller);
                Err(error.with_caller(caller))
            }
        }
    }
}
