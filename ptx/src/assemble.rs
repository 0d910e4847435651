//! Turns PTX text into a cubin with ptxas. Neither touches the disk, so no folder need be writable.

use crate::{Arch, Target, parse};
use minxla_toolchain::cache::{Cache, Key};
use minxla_toolchain::process::{Ending, Finished};
use minxla_toolchain::ptxas::Ptxas;
use minxla_toolchain::text::word;
use minxla_toolchain::{Code, Diagnostic, Result};
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use std::time::Duration;

/// Machine code for one target.
#[derive(Clone, Debug)]
pub struct Cubin {
    /// The ELF image that the driver loads.
    pub image: Vec<u8>,
    /// What ptxas said about it.
    pub log: String,
}

impl Cubin {
    /// The registers of a thread, in the kernel that has the most.
    pub fn registers(&self) -> Option<u32> {
        self.largest(" registers")
    }

    /// The bytes spilt to local memory, in the kernel that spills the most.
    pub fn spill_bytes(&self) -> Option<u32> {
        self.largest(" bytes spill stores")
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&(self.log.len() as u64).to_le_bytes(), self.log.as_bytes(), &self.image].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (log, image) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        let cubin = Self { image: image.into(), log: String::from_utf8_lossy(log).into() };
        is_whole_elf(&cubin.image).then_some(cubin)
    }

    fn largest(&self, unit: &str) -> Option<u32> {
        let before = self.log.match_indices(unit).map(|(at, _)| &self.log[..at]);
        before.filter_map(|text| text.rsplit(' ').next()?.parse().ok()).max()
    }
}

/// A ptxas, set up for one target.
#[derive(Clone, Copy, Debug)]
pub struct Assembler<'a> {
    /// The program.
    pub ptxas: &'a Ptxas,
    /// The GPU that cubins are for.
    pub target: Target,
    /// Where cubins are remembered, and where a kernel that fails is saved.
    pub cache: &'a Cache,
    /// How long one kernel may take.
    pub timeout: Duration,
    /// How hard it optimises, unless as it likes.
    pub opt_level: Option<u8>,
}

impl Assembler<'_> {
    /// The cubin for `text`, from the cache if it is there.
    pub fn assemble(&self, text: &str) -> Result<Cubin> {
        let key = self.key(text);
        if let Some(cubin) = self.cache.get(key).and_then(|bytes| Cubin::from_bytes(&bytes)) {
            return Ok(cubin);
        }
        let cubin = self.run(text)?;
        self.cache.put(key, &cubin.to_bytes());
        Ok(cubin)
    }

    /// Takes the cubin for `text` out of the cache, because the driver has no use for it.
    pub fn forget(&self, text: &str) {
        self.cache.remove(self.key(text));
    }

    /// What ptxas is to assemble `text` for. It refuses PTX for sm_90a unless it is told of the `a`.
    fn arch(&self, text: &str) -> Arch {
        let written_for = parse::declared_arch(text).ok().filter(|arch| arch.target == self.target);
        written_for.unwrap_or(self.target.into())
    }

    /// Given `-`, ptxas would copy its input to the temporary folder.
    fn args(&self, text: &str) -> Vec<String> {
        let target = self.arch(text).to_string();
        let usual =
            ["--verbose", "--gpu-name", &target, "/dev/stdin", "--output-file", "/dev/stdout"];
        usual
            .map(String::from)
            .into_iter()
            .chain(self.opt_level.map(|it| format!("-O{it}")))
            .collect()
    }

    fn key(&self, text: &str) -> Key {
        let command = format!("{} {:?}", self.ptxas.version, self.args(text));
        self.ptxas.identity.with("cubin", &[command.as_bytes(), text.as_bytes()])
    }

    /// The output decides whether it worked: ptxas can exit with 0 and leave an empty cubin, and
    /// its exit status is lost in a host that ignores `SIGCHLD`.
    fn run(&self, text: &str) -> Result<Cubin> {
        let (Ptxas { program, version, .. }, args) = (self.ptxas, self.args(text));
        let finished = program.run(
            &Vec::from_iter(args.iter().map(String::as_str)),
            text.as_bytes(),
            self.timeout,
        );
        let Finished { ending, stdout: image, stderr: log } =
            finished.map_err(|error| match error.code() {
                Code::PtxasTimeout => self.with_reproducer(error, text, ""),
                _ => error,
            })?;
        let (code, what) = match ending {
            Ending::Exited(0) | Ending::Unknown if is_whole_elf(&image) => {
                return Ok(Cubin { image, log });
            }
            // 12.0 says this and then crashes.
            _ if log.contains("Unsupported .version") => {
                (Code::PtxasTooOld, "is older than a kernel's PTX".into())
            }
            Ending::Died(status) => (Code::PtxasCrashed, format!("died of {status}")),
            _ if log.contains("fatal") => {
                (Code::PtxasRejected, format!("refused a kernel for {}", self.target))
            }
            _ => (Code::PtxasCrashed, "wrote no whole cubin".into()),
        };
        let error = program.error(code, format!("ptxas {version} {what}"));
        Err(self.with_reproducer(error, text, &log))
    }

    fn with_reproducer(&self, error: Diagnostic, text: &str, log: &str) -> Diagnostic {
        let (program, target) = (word(&self.ptxas.program.location.path), self.arch(text));
        let level = self.opt_level.map(|it| format!(" -O{it}")).unwrap_or_default();
        let command = |kept| {
            format!("to repeat it: {program} -arch {target}{level} {} -o /dev/null", word(kept))
        };
        let record =
            format!("$ {program} {} <kernel.ptx >kernel.cubin\n{log}", self.args(text).join(" "));
        error
            .with_evidence(self.cache.keep("ptx", text.as_bytes()).map(command).unwrap_or_default())
            .with_evidence(log)
            .with_attachment("kernel.ptx", text)
            .with_attachment("ptxas.txt", &record)
    }
}

/// Whether both header tables of a 64-bit ELF image, which come last in a cubin, lie within it.
fn is_whole_elf(image: &[u8]) -> bool {
    FileHeader64::<LittleEndian>::parse(image).is_ok_and(|header| {
        header.program_headers(LittleEndian, image).is_ok()
            && header.section_headers(LittleEndian, image).is_ok()
    })
}
