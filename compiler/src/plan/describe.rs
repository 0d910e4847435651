//! Prints a plan, with a line for each step.
//!
//! ```text
//! repeat 20 times:
//!   name<blocks, threads>(arg0: f32[8], arena+0: f32[8]) -> (arena+0: f32[8])
//! return result0
//! ```

use super::{HostWork, Launch, Place, Plan, Step};
use crate::Type;
use std::fmt::{self, Display, Formatter};

/// How far the steps within a loop or a branch are indented.
const INDENT: usize = 2;

impl Display for Place {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Input(position) => write!(f, "arg{position}"),
            Self::Constant(position) => write!(f, "constant{position}"),
            Self::Result(position) => write!(f, "result{position}"),
            Self::Arena(offset) => write!(f, "arena+{offset}"),
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_steps(f, &self.steps, 0)?;
        let outputs = Vec::from_iter(self.outputs.iter().map(Place::to_string));
        writeln!(f, "return {}", outputs.join(", "))
    }
}

impl Plan {
    fn write_steps(&self, f: &mut Formatter, steps: &[Step], indent: usize) -> fmt::Result {
        let write_block = |f: &mut Formatter, heading: &str, block: &[Step]| {
            writeln!(f, "{:indent$}{heading}:", "")?;
            self.write_steps(f, block, indent + INDENT)
        };
        for step in steps {
            match step {
                Step::Launch(launch) => self.write_launch(f, launch, indent)?,
                Step::Repeat { count, body } => {
                    write_block(f, &format!("repeat {count} times"), body)?
                }
                Step::While { test, flag, body } => {
                    write_block(f, "test", test)?;
                    write_block(f, &format!("while {flag}"), body)?;
                }
                Step::Host(call) => {
                    let [inputs, outputs] = [&call.inputs, &call.outputs].map(|operands| {
                        Vec::from_iter(operands.iter().map(|(place, _)| place.to_string()))
                            .join(", ")
                    });
                    let work = match &call.work {
                        HostWork::Call(_) => "host".into(),
                        HostWork::Start(it) => format!("start {}", it.collective.kind.name()),
                        HostWork::Finish(it) => format!("finish {}", it.collective.kind.name()),
                    };
                    writeln!(f, "{:indent$}{work}({inputs}) -> ({outputs})", "")?;
                }
                Step::Case { index, branches } => {
                    for (number, branch) in branches.iter().enumerate() {
                        write_block(f, &format!("if {index} is {number}"), branch)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn write_launch(&self, f: &mut Formatter, launch: &Launch, indent: usize) -> fmt::Result {
        let kernel = &self.kernels[launch.kernel];
        let (inputs, rest) = launch.operands.split_at(kernel.inputs.len());
        let (outputs, workspace) = rest.split_at(kernel.outputs.len());
        let inputs = typed_list(inputs, &kernel.inputs);
        let outputs = typed_list(outputs, &kernel.outputs);
        let mut blocks = kernel.geometry.grid[0].to_string();
        if kernel.geometry.has_clusters() {
            blocks += &format!(" in clusters of {}", kernel.geometry.cluster[0]);
        }
        let threads = kernel.geometry.block[0];
        write!(f, "{:indent$}{}<{blocks}, {threads}>({inputs}) -> ({outputs})", "", kernel.name)?;
        if let Some(workspace) = workspace.first() {
            write!(f, " using {workspace}: {} bytes", kernel.workspace_bytes)?;
        }
        writeln!(f)
    }
}

fn typed_list(places: &[Place], types: &[Type]) -> String {
    let items = places.iter().zip(types).map(|(place, ty)| format!("{place}: {ty}"));
    Vec::from_iter(items).join(", ")
}
