//! Reading and replacing parts of arrays.

use super::index::{Index, Part};
use super::promotion::{Side, common_shape, stretch};
use super::{Array, Operand, resolve_axis};
use crate::DType;
use minxla_compiler::ops::{Binary, Gather, Movement, Padding, Relation, Scatter, Slices, Span};
use minxla_compiler::{Scalar, Term, Type, composite};

/// An index, as a *region* that its ranges cut out, and what its arrays then pick from that.
struct Selection<'t> {
    /// The shape of the array with the new axes in it.
    shape: Vec<usize>,
    spans: Vec<Span>,
    reversed: Vec<usize>,
    /// The axes at which it has a single position, or an array of them.
    picked: Vec<(usize, Option<Term<'t>>)>,
    /// Where the axes of its arrays go in the result.
    place: usize,
}

/// `positions` along an axis of `length`, with the negative ones counted from its end.
fn from_start(positions: Term, length: usize) -> Result<Term, String> {
    if !positions.dtype().is_integer() {
        return Err("positions must be integers; for a mask, use `select`".into());
    }
    if length == 0 && !positions.ty().is_empty() {
        return Err("an axis of length 0 has no positions".into());
    }
    let positions = match positions.dtype() {
        DType::U64 => positions.with(Binary::Min, positions.like(length as f64)),
        _ => positions,
    };
    let is_narrow = positions.dtype().bytes() < 4 || positions.dtype() == DType::I32;
    let at = positions.convert(if is_narrow && length <= i32::MAX as usize {
        DType::I32
    } else {
        DType::I64
    });
    Ok(at.is(Relation::Lt, at.like(0.0)).select(at + length as f64, at))
}

/// Whether each of `positions`, which count from the start, is within an axis of `length`.
fn is_within(positions: Term, length: usize) -> Term {
    let is_from_start = positions.is(Relation::Ge, positions.like(0.0));
    let is_before_end = positions.is(Relation::Lt, positions.like(length as f64));
    is_from_start & is_before_end
}

/// Replaces what a gather has read at positions out of range, as JAX's `mode="fill"` does. A gather
/// clamps them, which would hide the mistake and send its gradient to the last row.
///
/// The axes of `is_valid` are those of `gathered` from `first_axis` on.
fn fill_out_of_range<'t>(gathered: Term<'t>, is_valid: Term<'t>, first_axis: usize) -> Term<'t> {
    let Type { dtype, shape } = gathered.ty();
    // A conversion to an integer saturates, and to a bool gives true.
    let fill = if dtype.is_inexact() {
        f64::NAN
    } else if dtype.is_signed() {
        f64::NEG_INFINITY
    } else {
        f64::INFINITY
    };
    let axes = Vec::from_iter(first_axis..first_axis + is_valid.ty().rank());
    is_valid.broadcast(&shape, &axes).select(gathered, gathered.like(fill))
}

fn span(start: i128, end: i128, step: isize, length: usize) -> Result<Span, String> {
    if step < 0 && (0..start).contains(&end) {
        return Err(format!("a range runs upwards whatever its step: write {}..={start}", end + 1));
    }
    let [start, end] = [start, end].map(|at| {
        (if at < 0 { at + length as i128 } else { at }).clamp(0, length as i128) as usize
    });
    let (is_reversed, step) = (step < 0, step.unsigned_abs().min(length.max(1)));
    let count =
        end.saturating_sub(start).div_ceil((step > 0).then_some(step).ok_or("a step cannot be 0")?);
    let start = if is_reversed && count > 0 { end - 1 - (count - 1) * step } else { start };
    Ok(Span { start, count, step })
}

impl<'t> Selection<'t> {
    /// `arrays` are the terms of those among `parts`.
    fn new(x: Term<'t>, parts: &[Part], arrays: &[Term<'t>]) -> Result<Self, String> {
        let count = |test: fn(&&Part) -> bool| parts.iter().filter(test).count();
        let (named, ellipses) = (
            count(|it| !matches!(it, Part::NewAxis | Part::Ellipsis)),
            count(|it| matches!(it, Part::Ellipsis)),
        );
        let spare =
            x.ty().rank().checked_sub(named).ok_or(format!("the index names {named} axes"))?;
        if ellipses > 1 {
            return Err("an index can have only one ellipsis".into());
        }
        let mut all = Self {
            shape: Vec::new(),
            spans: Vec::new(),
            reversed: Vec::new(),
            picked: Vec::new(),
            place: 0,
        };
        let (mut lengths, mut rest) = (x.ty().shape.into_iter(), arrays.iter());
        for part in parts.iter().chain((ellipses == 0).then_some(&Part::Ellipsis)) {
            for _ in 0..if matches!(part, Part::Ellipsis) { spare } else { 1 } {
                let length =
                    if matches!(part, Part::NewAxis) { 1 } else { lengths.next().unwrap_or(1) };
                let (axis, mut own) = (all.shape.len(), Span::new(0, length));
                match *part {
                    Part::At(at) => {
                        let start = if at < 0 { at + length as i128 } else { at };
                        if !(0..length as i128).contains(&start) {
                            return Err(format!("{at} is outside an axis of length {length}"));
                        }
                        own = Span::new(start as usize, 1);
                        all.picked.push((axis, None));
                    }
                    Part::Range { start, end, step } => {
                        own = span(start, end, step, length)?;
                        all.reversed.extend((step < 0).then_some(axis));
                    }
                    Part::Array(_) => all
                        .picked
                        .push((axis, rest.next().map(|&it| from_start(it, length)).transpose()?)),
                    Part::NewAxis | Part::Ellipsis => {}
                }
                all.shape.push(length);
                all.spans.push(own);
            }
        }
        // NumPy puts them first unless all that pick stand together.
        let picks = |part: &&Part| matches!(part, Part::At(_) | Part::Array(_));
        let together = parts.iter().skip_while(|it| !picks(it)).take_while(picks).count();
        all.place =
            all.picked.first().filter(|_| together == all.picked.len()).map_or(0, |it| it.0);
        Ok(all)
    }

    fn region(&self, x: Term<'t>) -> Term<'t> {
        x.reshape(&self.shape)
            .apply(Movement::Slice(self.spans.clone()))
            .apply(Movement::Reverse(self.reversed.clone()))
    }

    /// The shape of the region without the axes that are picked from.
    fn unpicked(&self) -> Vec<usize> {
        let is_whole = |axis: &usize| self.picked.iter().all(|it| it.0 != *axis);
        (0..self.spans.len()).filter(is_whole).map(|axis| self.spans[axis].count).collect()
    }

    /// If it has arrays: the gather from the region, its indices, and the shape of its result.
    fn gather(&self) -> Result<Option<(Gather, Term<'t>, Vec<usize>)>, String> {
        let (starts, arrays): (Vec<_>, Vec<_>) =
            self.picked.iter().filter_map(|it| Some((it.0, it.1?))).unzip();
        let Some(widest) = arrays.iter().max_by_key(|it| it.dtype().bytes()) else {
            return Ok(None);
        };
        let numbering =
            arrays.iter().try_fold(Vec::new(), |shape, it| common_shape(&shape, &it.ty().shape))?;
        let component = |it: &Term<'t>| {
            stretch(it.convert(widest.dtype()), &numbering)
                .reshape(&[&numbering[..], &[1]].concat())
        };
        let indices = widest.trace().apply(
            Movement::Concatenate(numbering.len()),
            &Vec::from_iter(arrays.iter().map(component)),
        );
        let (mut shape, mut sizes) =
            (self.unpicked(), Vec::from_iter(self.spans.iter().map(|it| it.count)));
        shape.splice(self.place..self.place, numbering.iter().copied());
        let collapsed = Vec::from_iter(self.picked.iter().map(|it| it.0));
        collapsed.iter().for_each(|&axis| sizes[axis] = 1);
        let within = (0..self.place).chain(self.place + numbering.len()..shape.len()).collect();
        let slices =
            Slices { within, collapsed, starts, components: numbering.len(), ..Slices::default() };
        Ok(Some((Gather { slices, sizes }, indices, shape)))
    }

    /// The elements of `x` that it selects.
    fn read(&self, x: Term<'t>) -> Result<Term<'t>, String> {
        let region = self.region(x);
        let Some((gather, indices, _)) = self.gather()? else {
            return Ok(region.reshape(&self.unpicked()));
        };
        let mut gathered = region.with(gather, indices);
        let mut numbering = indices.ty().shape;
        numbering.pop();
        for &(axis, positions) in &self.picked {
            if let Some(positions) = positions {
                let is_valid = stretch(is_within(positions, self.shape[axis]), &numbering);
                gathered = fill_out_of_range(gathered, is_valid, self.place);
            }
        }
        Ok(gathered)
    }

    /// `x` with `region` in the place of its own.
    fn put_back(&self, x: Term<'t>, region: Term<'t>) -> Term<'t> {
        let region = region.apply(Movement::Reverse(self.reversed.clone()));
        if region.ty().shape == self.shape {
            return region.reshape(&x.ty().shape);
        }
        let padding =
            Vec::from_iter(self.spans.iter().zip(&self.shape).map(|(span, length)| Padding {
                low: span.start as i64,
                high: (length - span.end()) as i64,
                interior: span.step - 1,
            }));
        let spread = |it: Term<'t>| {
            it.pad(padding.clone(), Scalar::from_int(it.dtype(), 0)).reshape(&x.ty().shape)
        };
        let is_inside = x.trace().full(Scalar::from_int(DType::Bool, 1), &region.ty().shape);
        spread(is_inside).select(spread(region), x)
    }
}

fn arrays(parts: &[Part]) -> impl Iterator<Item = &Array> {
    parts.iter().filter_map(|part| if let Part::Array(array) = part { Some(array) } else { None })
}

/// The slice of `x` that has `count` positions along `axis`, and its start once it has been moved
/// inside.
fn window<'t>(
    x: Term<'t>,
    axis: isize,
    start: Term<'t>,
    count: impl Fn(usize) -> usize,
) -> Result<(Gather, Term<'t>), String> {
    let (mut sizes, axis) = (x.ty().shape, resolve_axis(axis, x.ty().rank())?);
    let room = sizes[axis].saturating_sub(count(axis)) as f64;
    let start = from_start(start, sizes[axis].max(1))?.reshape(&[]);
    sizes[axis] = count(axis);
    let slices = Slices { starts: vec![axis], ..Slices::one(sizes.len()) };
    Ok((
        Gather { slices, sizes },
        start.with(Binary::Max, start.like(0.0)).with(Binary::Min, start.like(room)),
    ))
}

impl Array {
    /// NumPy's `x[index]`: see [`index`](super::index). A range is cut to fit. A position in an array
    /// that is out of range reads as it does in [`take`](Self::take).
    #[track_caller]
    pub fn get(&self, index: impl Index) -> Self {
        let parts = index.parts();
        let args = Vec::from_iter([self].into_iter().chain(arrays(&parts)));
        Self::compose("get", &args, |_, args| {
            Selection::new(args[0], &parts, &args[1..])?.read(args[0])
        })
    }

    /// A copy with `value` at `index`: JAX's `x.at[index].set(value)`. A position in an array that is
    /// outside its axis is passed over, and of repeated ones the last counts.
    ///
    /// ```
    /// # use minxla::{Array, DType};
    /// let x = Array::zeros([2, 3], DType::I32).set((.., 1), 7);
    /// assert_eq!(x.to_vec::<i32>()?, [0, 7, 0, 0, 7, 0]);
    /// # Ok::<(), minxla::Diagnostic>(())
    /// ```
    #[track_caller]
    pub fn set(&self, index: impl Index, value: impl Operand) -> Self {
        self.update("set", &index.parts(), value.side(), None)
    }

    /// A copy with `value` added at `index`, as often as each position is named.
    #[track_caller]
    pub fn add_at(&self, index: impl Index, value: impl Operand) -> Self {
        self.update("add_at", &index.parts(), value.side(), Some(Binary::Add))
    }

    #[track_caller]
    fn update(&self, name: &str, parts: &[Part], value: Side, combiner: Option<Binary>) -> Self {
        let args = Vec::from_iter([self].into_iter().chain(arrays(parts)).chain(value.array()));
        Self::compose(name, &args, |trace, args| {
            let (x, count) = (args[0], arrays(parts).count());
            let value = value
                .scalar(x.dtype())?
                .map_or_else(|| args[count + 1].convert(x.dtype()), |it| trace.scalar(it));
            let selection = Selection::new(x, parts, &args[1..=count])?;
            let (old, gather) = (selection.region(x), selection.gather()?);
            let shape = gather.as_ref().map_or_else(|| selection.unpicked(), |it| it.2.clone());
            if common_shape(&value.ty().shape, &shape)? != shape {
                return Err(format!("the value does not broadcast to {shape:?}"));
            }
            let new = match gather {
                Some((gather, indices, _)) => {
                    Scatter::apply(&gather.slices, combiner, [old, indices, stretch(value, &shape)])
                }
                None => {
                    let value = stretch(value, &shape).reshape(&old.ty().shape);
                    combiner.map_or(value, |op| old.with(op, value))
                }
            };
            Ok(selection.put_back(x, new))
        })
    }

    /// The slices at `positions` along one axis, which their axes replace.
    ///
    /// A position that is out of range gets no gradient, and reads what `jnp.take` gives: NaN, the
    /// least signed integer, the greatest unsigned one, or true.
    #[track_caller]
    pub fn take(&self, positions: &Array, axis: isize) -> Self {
        Self::compose("take", &[self, positions], |_, args| {
            let axis = resolve_axis(axis, args[0].ty().rank())?;
            let length = args[0].ty().shape[axis];
            let positions = from_start(args[1], length)?;
            let gathered = composite::take(args[0], positions, axis);
            Ok(fill_out_of_range(gathered, is_within(positions, length), axis))
        })
    }

    /// For each element of `positions`, the element at that position along `axis`. They have as many
    /// axes as this array, and the others broadcast. One that is out of range reads as it does in
    /// [`take`](Self::take).
    #[track_caller]
    pub fn take_along_axis(&self, positions: &Array, axis: isize) -> Self {
        Self::compose("take_along_axis", &[self, positions], |_, args| {
            let [own, theirs] = [0, 1].map(|at| args[at].ty());
            let axis = resolve_axis(axis, own.rank())?;
            if own.rank() != theirs.rank() {
                return Err(format!("the positions need {} axes", own.rank()));
            }
            let others = |ty: &Type| ty.sizes(&ty.other_axes(&[axis]));
            let shared = common_shape(&others(&own), &others(&theirs))?;
            let full = |ty: &Type| [&shared[..axis], &[ty.shape[axis]], &shared[axis..]].concat();
            let positions = stretch(from_start(args[1], own.shape[axis])?, &full(&theirs));
            let gathered =
                composite::take_along_axis(stretch(args[0], &full(&own)), positions, axis);
            Ok(fill_out_of_range(gathered, is_within(positions, own.shape[axis]), 0))
        })
    }

    /// `count` positions along one axis, from one that an array holds. If they would stick out, they
    /// are moved inside.
    #[track_caller]
    pub fn dynamic_slice(&self, start: &Array, count: usize, axis: isize) -> Self {
        Self::compose("dynamic_slice", &[self, start], |_, args| {
            window(args[0], axis, args[1], |_| count)
                .map(|(gather, start)| args[0].with(gather, start))
        })
    }

    /// A copy with `update` in the place of such a [`dynamic_slice`](Self::dynamic_slice).
    #[track_caller]
    pub fn dynamic_update_slice(&self, update: &Array, start: &Array, axis: isize) -> Self {
        Self::compose("dynamic_update_slice", &[self, start, update], |_, args| {
            let (x, shape) = (args[0], args[2].ty().shape);
            let (gather, start) =
                window(x, axis, args[1], |axis| shape.get(axis).copied().unwrap_or(0))?;
            if gather.sizes != shape {
                return Err(format!("the update may differ from it only along axis {axis}"));
            }
            Ok(Scatter::apply(&gather.slices, None, [x, start, args[2].convert(x.dtype())]))
        })
    }
}
