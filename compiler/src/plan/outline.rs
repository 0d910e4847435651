//! A plan as a StableHLO module with one `custom_call` for each launch and collective, which XLA's clients can print.
//! It is only for reading: the launches of a loop or a branch appear once, in line.

use super::{HostStep, HostWork, Launch, Place, Plan, Step};
use crate::stablehlo::{Shardings, tensor_type};
use crate::{DType, Type};
use foldhash::HashMap;

/// A value of the module.
#[derive(Clone)]
struct Named {
    name: String,
    ty: String,
}

#[derive(Default)]
struct Outline {
    lines: Vec<String>,
    /// What each place was last given.
    contents: HashMap<Place, Named>,
}

impl Outline {
    /// A line that calls `target`, and its results.
    fn call(&mut self, target: &str, args: &[Named], results: &[Type], source: &str) -> Vec<Named> {
        let number = self.lines.len();
        let name = |(at, ty)| Named { name: format!("%{number}#{at}"), ty: tensor_type(ty) };
        let results = Vec::from_iter(results.iter().enumerate().map(name));
        let escaped = String::from_iter(source.bytes().map(|byte| format!("\\{byte:02x}")));
        self.lines.push(format!(
            "%{number}:{} = stablehlo.custom_call @{target}({}) : ({}) -> ({}) loc(\"{escaped}\")",
            results.len(),
            names(args),
            types(args),
            types(&results)
        ));
        results
    }

    /// A line for the collective that `step` finishes. A plan knows its arrays only as vectors.
    fn collective(&mut self, step: &HostStep) {
        let HostWork::Finish(exchange) = &step.work else { return };
        let typed = |operands: &[(Place, usize)]| {
            let vector = |(&(place, bytes), &dtype): (&(Place, usize), &DType)| {
                (place, Type::new(dtype, [bytes / dtype.bytes()]))
            };
            operands.iter().zip(&exchange.dtypes).map(vector).collect::<(Vec<_>, Vec<_>)>()
        };
        let (places, types) = typed(&step.inputs);
        let args = Vec::from_iter(places.into_iter().zip(&types).map(|(at, ty)| self.read(at, ty)));
        // As HLO spells it, which is what people search a compiled program for.
        let target = format!("\"{}\"", exchange.collective.kind.name().replace('_', "-"));
        let (places, types) = typed(&step.outputs);
        let written = self.call(&target, &args, &types, "");
        self.contents.extend(places.into_iter().zip(written));
    }

    /// What is at `place`, as a `ty`.
    fn read(&mut self, place: Place, ty: &Type) -> Named {
        let (target, args) = match self.contents.get(&place) {
            Some(value) if value.ty == tensor_type(ty) => return value.clone(),
            Some(value) => ("view", vec![value.clone()]),
            None => ("constant", Vec::new()),
        };
        self.call(target, &args, std::slice::from_ref(ty), "").remove(0)
    }
}

/// Where XLA's clients look for how a partitioned program's arrays are spread.
fn sharding_attributes(Shardings { arguments, results }: &Shardings) -> String {
    let arguments = Vec::from_iter(arguments.iter().map(|it| format!("{it:?}"))).join(", ");
    let results = match &results[..] {
        // XLA gives an empty tuple one sharding.
        [] => "{{replicated}}".into(),
        [only] => only.clone(),
        several => format!("{{{}}}", several.join(", ")),
    };
    format!(
        "attributes {{mhlo.spmd_parameters_shardings = [{arguments}], mhlo.spmd_output_sharding = {results:?}}}"
    )
}

fn names(values: &[Named]) -> String {
    Vec::from_iter(values.iter().map(|value| value.name.as_str())).join(", ")
}

fn types(values: &[Named]) -> String {
    Vec::from_iter(values.iter().map(|value| value.ty.as_str())).join(", ")
}

impl<K> Plan<K> {
    /// Its launches as a StableHLO module, whose `main` has these types and shardings.
    pub fn outline(
        &self,
        parameters: &[Type],
        results: &[Type],
        shardings: Option<&Shardings>,
    ) -> String {
        let mut outline = Outline::default();
        let mut declarations = Vec::new();
        for (at, ty) in parameters.iter().enumerate() {
            let value = Named { name: format!("%arg{at}"), ty: tensor_type(ty) };
            declarations.push(format!("{}: {}", value.name, value.ty));
            outline.contents.insert(Place::Input(at), value);
        }
        for step in self.steps.iter().flat_map(Step::preorder) {
            if let Step::Host(step) = step {
                outline.collective(step);
            }
            let Some(Launch { kernel, operands, source }) = step.launch() else { continue };
            let summary = &self.summaries[*kernel];
            let (inputs, outputs) = operands.split_at(summary.inputs.len());
            let args =
                inputs.iter().zip(&summary.inputs).map(|(&place, ty)| outline.read(place, ty));
            let args = Vec::from_iter(args);
            if !summary.outputs.is_empty() {
                let written =
                    outline.call(&summary.name, &args, &summary.outputs, &source.to_string());
                outline.contents.extend(outputs.iter().copied().zip(written));
            }
        }
        let results = self.outputs.iter().zip(results).map(|(&place, ty)| outline.read(place, ty));
        let results = Vec::from_iter(results);
        format!(
            "module @minxla {} {{\nfunc.func @main({}) -> ({types}) {{\n{}\n\"func.return\"({}) : ({types}) -> ()\n}}\n}}\n",
            shardings.map(sharding_attributes).unwrap_or_default(),
            declarations.join(", "),
            outline.lines.join("\n"),
            names(&results),
            types = types(&results),
        )
    }
}
