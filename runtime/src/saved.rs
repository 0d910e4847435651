//! Saved executables: a program with what compiling it for one GPU gave. Every release must go on
//! reading this format.
//!
//! ```text
//! minxla executable 1\n
//! CHECKSUM\n               the XXH3-128 hash of all that follows, in hex
//! HEADER\n                 one line of JSON, which has the size of each part
//! PROGRAM CUBIN CUBIN …
//! ```
//!
//! The plan is not in it. Planning again takes a small part of the time that assembling and tuning do,
//! and each kernel then finds its cubin by the hash of its PTX. So nothing can be stale: whatever
//! another GPU or another release plans differently is simply not found, and is compiled.

use crate::backend::Cubins;
use crate::formats::file::invalid;
use crate::tuner::Choices;
use crate::{Precision, Result};
use minxla_compiler::GpuInfo;
use minxla_compiler::stablehlo::{self, ArgumentShapes, Main};
use minxla_ptx::{Arch, Feature, Target};
use minxla_toolchain::CompactSort;
use minxla_toolchain::cache::digest;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Arc;

const TITLE: &str = crate::formats::file::EXECUTABLE_TITLE;
const VERSION: &str = "1";

/// What a file holds.
#[derive(Clone)]
pub struct SavedExecutable {
    /// StableHLO, as the user gave it.
    pub program: Arc<[u8]>,
    /// What the sources of its operations are called, where it has no locations.
    pub program_name: String,
    /// What its contractions get if they ask for the default precision.
    pub precision: Precision,
    /// The name of each argument, if the program gives it one.
    pub argument_names: Vec<Option<String>>,
    /// The id of the device of each rank, if a PJRT client has chosen them.
    pub devices: Vec<usize>,
    /// It is `None` for the CPU, which needs only the program.
    pub build: Option<Build>,
}

/// What compiling for one GPU gave.
#[derive(Clone)]
pub struct Build {
    /// What the plan was made for.
    pub gpu: GpuInfo,
    /// The autotuner's choices, unless it was not tuned.
    pub choices: Option<Choices>,
    /// The machine code of each kernel, by the hash of its PTX.
    pub cubins: Arc<Cubins>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// The release that wrote it, for people.
    minxla: String,
    program: Part,
    allows_tf32: bool,
    arguments: Vec<Option<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    devices: Vec<usize>,
    build: Option<BuildHeader>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    name: String,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct BuildHeader {
    target: String,
    sm_count: usize,
    max_arch: String,
    has_cudnn: bool,
    /// The text of a file of choices.
    choices: Option<String>,
    cubins: Vec<Part>,
}

impl SavedExecutable {
    /// What `minxla compile` calls its file.
    pub const FILE_NAME: &str = "program.minxla";

    /// Whether a file is meant to be one.
    pub fn starts(bytes: &[u8]) -> bool {
        bytes.starts_with(TITLE.as_bytes())
    }

    /// One with no build yet, for the `program` that is the file at `path`, and that program as read.
    pub fn of_program(
        program: Arc<[u8]>,
        path: &Path,
        precision: Precision,
        shapes: Option<ArgumentShapes>,
    ) -> Result<(Self, Main)> {
        let main =
            stablehlo::read_main_for(&path.display().to_string(), &program, precision, shapes)?;
        // The folders above it are nobody else's business.
        let program_name = path.file_name().unwrap_or_default().display().to_string();
        let argument_names = main.argument_names.clone();
        Ok((
            Self {
                program,
                program_name,
                precision,
                argument_names,
                devices: Vec::new(),
                build: None,
            },
            main,
        ))
    }

    /// Reads its program.
    pub fn main(&self) -> Result<Main> {
        stablehlo::read_main(&self.program_name, &self.program, self.precision)
    }

    /// The contents of its file. The same build always gives the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut cubins = Vec::from_iter(self.build.iter().flat_map(|build| build.cubins.iter()));
        cubins.order_by(Ord::cmp);
        let part = |name: &str, bytes: &[u8]| Part { name: name.into(), bytes: bytes.len() };
        let describe = |Build { gpu, choices, .. }: &Build| BuildHeader {
            target: gpu.target.to_string(),
            sm_count: gpu.sm_count,
            max_arch: gpu.newest.arch().to_string(),
            has_cudnn: gpu.has_cudnn,
            choices: choices.as_ref().map(Choices::to_string),
            cubins: cubins.iter().map(|(hash, cubin)| part(hash, cubin)).collect(),
        };
        let header = Header {
            minxla: env!("CARGO_PKG_VERSION").into(),
            program: part(&self.program_name, &self.program),
            allows_tf32: self.precision == Precision::Tf32,
            arguments: self.argument_names.clone(),
            devices: self.devices.clone(),
            build: self.build.as_ref().map(describe),
        };

        let mut body = serde_json::to_vec(&header).expect("it has only text, numbers and lists");
        body.push(b'\n');
        body.extend_from_slice(&self.program);
        for (_, cubin) in cubins {
            body.extend_from_slice(cubin);
        }
        body.splice(..0, format!("{TITLE}{VERSION}\n{}\n", digest(&body)).into_bytes());
        body
    }

    /// Reads the `bytes` of the file at `path`.
    pub fn from_bytes(mut bytes: &[u8], path: &Path) -> Result<Self> {
        let damaged = || {
            invalid(path, "the saved executable is damaged or cut short")
                .with_fix("copy it again in binary mode, or save it again with `minxla compile`")
        };
        let title = take_line(&mut bytes).ok_or_else(damaged)?;
        let version = title.strip_prefix(TITLE).and_then(|it| it.parse::<u32>().ok());
        let version = version.ok_or_else(damaged)?;
        if version.to_string() != VERSION {
            let why =
                format!("this release reads executables of format {VERSION}, and not {version}");
            return Err(invalid(path, why).with_fix("upgrade minxla"));
        }
        let checksum = take_line(&mut bytes).ok_or_else(damaged)?;
        if checksum != digest(bytes) {
            return Err(damaged());
        }

        let header = take_line(&mut bytes).and_then(|line| serde_json::from_str(line).ok());
        let Header { program, allows_tf32, arguments, devices, build, .. } =
            header.ok_or_else(damaged)?;
        let mut take = |part: &Part| bytes.split_off(..part.bytes).ok_or_else(damaged);
        let mut saved = Self {
            program: take(&program)?.into(),
            program_name: program.name,
            precision: if allows_tf32 { Precision::Tf32 } else { Precision::Full },
            argument_names: arguments,
            devices,
            build: None,
        };
        // An architecture or choices that this release does not know are of no use, and the rest is.
        if let Some(build) = build
            && let Some(target) = Target::parse(&build.target)
            && let Some(newest) = Arch::parse(&build.max_arch).and_then(Feature::of_arch)
        {
            let BuildHeader { sm_count, has_cudnn, choices, cubins, .. } = build;
            let cubins = cubins.iter().map(|part| Ok((part.name.clone(), take(part)?.to_vec())));
            saved.build = Some(Build {
                gpu: GpuInfo { target, sm_count, newest, has_cudnn },
                choices: choices.and_then(|text| Choices::parse(&text, path).ok()),
                cubins: Arc::new(cubins.collect::<Result<_>>()?),
            });
        }
        Ok(saved)
    }
}

fn take_line<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    str::from_utf8(&bytes.split_off(..=end)?[..end]).ok()
}
