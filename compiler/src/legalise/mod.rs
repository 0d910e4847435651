//! Type legalisation: rewrites a graph in the [types that kernels work in](DType::NATIVE).
//!
//! Within the new graph an array is held as one or more *parts*. Where it meets the outside, as an
//! argument, a result or in a call to the host, it is one array with the bytes that it had before.
//! So a plan of the new graph is a plan of the old.

mod complex;
mod narrow;

use crate::ops::{Call, Compound, HostCall, Op, Routine};
use crate::{DType, Graph, Node, Region, Term, Trace, Type};
use minxla_toolchain::Result;
use std::borrow::Cow;

/// `graph` in native types.
pub fn legalise(graph: &Graph) -> Result<Cow<'_, Graph>> {
    match without_complex(graph)? {
        Cow::Borrowed(graph) => Legaliser(&narrow::Widening).program(graph),
        Cow::Owned(graph) => {
            Ok(Cow::Owned(Legaliser(&narrow::Widening).program(&graph)?.into_owned()))
        }
    }
}

/// `graph` with each complex array as pairs of floats.
pub(crate) fn without_complex(graph: &Graph) -> Result<Cow<'_, Graph>> {
    Legaliser(&complex::Splitting).program(graph)
}

type Parts<'t> = Vec<Term<'t>>;

/// How one family of types is done away with. It is asked only about those.
trait Lowering {
    fn removes(&self, dtype: DType) -> bool;

    /// The type of each part.
    fn parts(&self, dtype: DType) -> Vec<DType>;

    /// The type of an array in memory.
    fn packed(&self, ty: &Type) -> Type;

    fn pack<'t>(&self, parts: &[Term<'t>], dtype: DType) -> Term<'t>;

    fn unpack<'t>(&self, packed: Term<'t>, ty: &Type) -> Parts<'t>;

    /// The result of an operation with no body, on `args` that had these `types`.
    fn apply<'t>(
        &self,
        trace: &'t Trace,
        node: &Node,
        args: &[Parts<'t>],
        types: &[DType],
    ) -> Parts<'t>;
}

/// Whether its decomposition is calls of other routines.
fn is_nested(routine: &Routine) -> bool {
    matches!(routine, Routine::Fft(_, lengths) if lengths.len() > 1)
}

#[derive(Clone, Copy)]
struct Legaliser<'a>(&'a dyn Lowering);

impl Legaliser<'_> {
    fn has_work(self, graph: &Graph) -> bool {
        graph.contains(&|node| self.0.removes(node.ty.dtype))
    }

    fn program(self, graph: &Graph) -> Result<Cow<'_, Graph>> {
        if !self.has_work(graph) {
            return Ok(Cow::Borrowed(graph));
        }
        let packed = Vec::from_iter(graph.parameters().map(|ty| self.packed(ty)));
        let mut legal = Trace::try_build(&packed, |trace, args| {
            let args = args.iter().zip(graph.parameters()).map(|(&arg, ty)| self.unpack(arg, ty));
            let results = self.inline(trace, graph, &Vec::from_iter(args))?;
            Ok(results.iter().zip(graph.results()).map(|(it, ty)| self.pack(it, ty)).collect())
        })?;
        legal.donated.clone_from(&graph.donated);
        Ok(Cow::Owned(legal))
    }

    fn packed(self, ty: &Type) -> Type {
        if self.0.removes(ty.dtype) { self.0.packed(ty) } else { ty.clone() }
    }

    fn pack<'t>(self, parts: &[Term<'t>], ty: &Type) -> Term<'t> {
        if self.0.removes(ty.dtype) { self.0.pack(parts, ty.dtype) } else { parts[0] }
    }

    fn unpack<'t>(self, packed: Term<'t>, ty: &Type) -> Parts<'t> {
        if self.0.removes(ty.dtype) { self.0.unpack(packed, ty) } else { vec![packed] }
    }

    fn part_types(self, ty: &Type) -> Vec<Type> {
        let dtypes = if self.0.removes(ty.dtype) { self.0.parts(ty.dtype) } else { vec![ty.dtype] };
        dtypes.into_iter().map(|dtype| Type::new(dtype, &ty.shape[..])).collect()
    }

    /// The `parts` of some arrays, as those of each.
    fn regroup<'a, 't>(
        self,
        mut parts: &[Term<'t>],
        types: impl IntoIterator<Item = &'a Type>,
    ) -> Vec<Parts<'t>> {
        // They are too few only after a type error, which the trace has noted.
        let next = |ty| parts.split_off(..self.part_types(ty).len()).unwrap_or_default().to_vec();
        types.into_iter().map(next).collect()
    }

    fn inline<'t>(
        self,
        trace: &'t Trace,
        graph: &Graph,
        args: &[Parts<'t>],
    ) -> Result<Vec<Parts<'t>>> {
        trace.check()?;
        graph.walk(args, |_, node, args| {
            let types = Vec::from_iter(node.args.iter().map(|&arg| &graph[arg].ty));
            let dtypes = Vec::from_iter(types.iter().map(|ty| ty.dtype));
            let results = if let Op::Compound(compound, _) = &node.op {
                self.compound(trace, compound, args, &types)?
            } else if dtypes.iter().chain([&node.ty.dtype]).any(|&dtype| self.0.removes(dtype)) {
                vec![self.0.apply(trace, node, args, &dtypes)]
            } else {
                vec![vec![trace.apply(node.op.clone(), &args.concat())]]
            };
            trace.check().map(|()| results)
        })
    }

    fn compound<'t>(
        self,
        trace: &'t Trace,
        compound: &Compound,
        args: &[Parts<'t>],
        types: &[&Type],
    ) -> Result<Vec<Parts<'t>>> {
        let results = compound.infer(types).expect("it is a node of a graph");
        let in_memory = |call: Call| {
            let args = Vec::from_iter(args.iter().zip(types).map(|(it, ty)| self.pack(it, ty)));
            let packed = trace.apply_all(call.into(), &args);
            packed.iter().zip(&results).map(|(&it, ty)| self.unpack(it, ty)).collect()
        };
        let legal = match compound {
            Compound::Call(Call::Host(call)) => {
                let packed = call.results.iter().map(|ty| self.packed(ty)).collect();
                return Ok(in_memory(Call::Host(HostCall { results: packed, ..call.clone() })));
            }
            Compound::Call(call @ Call::Collective(_)) => return Ok(in_memory(call.clone())),
            // A device may have a kernel for it, unless it is made of others.
            Compound::Call(Call::Routine { routine, operands, decomposition })
                if !is_nested(routine) =>
            {
                let decomposition = self.program(decomposition)?.into_owned().into();
                return Ok(in_memory(Call::Routine {
                    routine: routine.clone(),
                    operands: operands.clone(),
                    decomposition,
                }));
            }
            Compound::Call(Call::Custom { kernel, decomposition }) => {
                let decomposition = self.program(decomposition)?.into_owned().into();
                return Ok(in_memory(Call::Custom { kernel: kernel.clone(), decomposition }));
            }
            // Differentiation is over, so a call need not stay one.
            Compound::Call(call) => match call.decomposition() {
                Some(function) if self.has_work(function) => {
                    return self.inline(trace, function, args);
                }
                _ => compound.clone(),
            },
            Compound::Sort { .. } => compound.map_regions(|it| self.comparator(it, types))?,
            Compound::Fold(_)
            | Compound::Scatter(_)
            | Compound::While { .. }
            | Compound::Case(_) => compound.map_regions(|region| self.region(region))?,
        };
        Ok(self.regroup(&trace.apply_all(legal, &args.concat()), &results))
    }

    /// `body` as a function of parts.
    fn region(self, body: &Region) -> Result<Region> {
        if !self.has_work(body) {
            return Ok(body.clone());
        }
        let parameters = Vec::from_iter(body.parameters().flat_map(|ty| self.part_types(ty)));
        let legal = Trace::try_build(&parameters, |trace, parts| {
            Ok(self.inline(trace, body, &self.regroup(parts, body.parameters()))?.concat())
        });
        legal.map(Region::from)
    }

    /// A sort's comparator takes two elements of each of its `arrays` in turn, and so now two of
    /// each part in turn.
    fn comparator(self, before: &Region, arrays: &[&Type]) -> Result<Region> {
        let parts = arrays.iter().flat_map(|ty| self.part_types(&Type::new(ty.dtype, [])));
        let parameters = Vec::from_iter(parts.flat_map(|part| [part.clone(), part]));
        let legal = Trace::try_build(&parameters, |trace, pairs| {
            let [first, second] = [0, 1].map(|side| {
                let parts = Vec::from_iter(pairs.iter().skip(side).step_by(2).copied());
                self.regroup(&parts, arrays.iter().copied())
            });
            let args = Vec::from_iter(first.into_iter().zip(second).flat_map(<[_; 2]>::from));
            Ok(self.inline(trace, before, &args)?.concat())
        });
        legal.map(Region::from)
    }
}
