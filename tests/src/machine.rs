//! A machine for a program to run on: an empty environment and an empty root folder, with whatever
//! the test installs. Nothing that the real machine has is seen.

use crate::run::Run;
use minxla_toolchain::process;
use rustix::thread::{self, CapabilitySet};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

/// A program that takes longer than this has hung.
const LIMIT: Duration = Duration::from_secs(900);

/// The file of the stand-in `cuda`, `cudnn` or `nccl`, which cargo builds beside the test.
pub fn standin(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(format!("libminxla_standin_{name}.so"))
}

/// An example program, which `cargo test` builds unless it is told to build one test only.
pub fn example(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first");
    path
}

/// A folder and a set of variables. In a variable or a script, `@/` stands for the folder.
pub struct Machine {
    folder: TempDir,
    variables: BTreeMap<OsString, OsString>,
    is_unprivileged: bool,
}

impl Machine {
    /// A machine with nothing on it. No trial there is cut short, however busy the real one is.
    pub fn bare() -> Self {
        let folder = TempDir::new_in(std::env::temp_dir().canonicalize().unwrap()).unwrap();
        let machine = Self { folder, variables: BTreeMap::new(), is_unprivileged: false };
        let machine = machine
            .set("MINXLA_SYSROOT", "@/")
            .set("HOME", "@/home")
            .set("MINXLA_TUNE_BUDGET", "9999");
        machine.set("STANDIN_CUBINS", "@/cubins").set("STANDIN_LOG", "@/standin.log")
    }

    /// A machine with the stand-in driver in its `lib`, on the loader's path.
    pub fn with_gpu() -> Self {
        Self::bare().link("lib/libcuda.so.1", &standin("cuda")).set("LD_LIBRARY_PATH", "@/lib")
    }

    /// A machine with so many stand-in GPUs, and the stand-in NCCL.
    pub fn with_gpus(count: usize) -> Self {
        let machine = Self::with_gpu().set("STANDIN_DEVICES", count.to_string());
        machine.link("lib/libnccl.so.2", &standin("nccl"))
    }

    /// Installs a copy of the stand-in driver in `folder`, named as NVIDIA's installer names a
    /// `release`.
    pub fn driver_in(self, folder: &str, release: &str) -> Self {
        let name = format!("libcuda.so.{release}");
        let machine = self.copy(&format!("{folder}/{name}"), &standin("cuda"));
        machine.link(&format!("{folder}/libcuda.so.1"), Path::new(&name))
    }

    /// Installs `real` in `folder`, behind the recorder that the stand-in driver needs. Each start
    /// adds a line `ptxas FOLDER ARGUMENTS` to the log.
    pub fn ptxas_in(self, folder: &str, real: &Path) -> Self {
        let recorder = Path::new(env!("CARGO_MANIFEST_DIR")).join("standin-cuda/ptxas-recorder");
        let script = format!(
            "echo \"ptxas {folder} $*\" >>\"$STANDIN_LOG\"\nSTANDIN_REAL_PTXAS='{}' exec '{}' \"$@\"",
            real.display(),
            recorder.display()
        );
        self.script(&format!("{folder}/ptxas"), &script)
    }

    /// Installs `real` as `bin/ptxas`, and names that in the setting.
    pub fn with_ptxas(self, real: &Path) -> Self {
        self.ptxas_in("bin", real).set("MINXLA_PTXAS", "@/bin")
    }

    /// Installs a ptxas that tells `version` and `targets`, and runs `script` in place of
    /// assembling.
    pub fn fake_ptxas_in(self, folder: &str, version: &str, targets: &[u32], script: &str) -> Self {
        let targets: String = targets.iter().map(|sm| format!("'sm_{sm}',")).collect();
        let answers = format!("--version) echo release, V{version};; --help) echo \"{targets}\"");
        self.script(
            &format!("{folder}/ptxas"),
            &format!("case $1 in {answers};; *) {script};; esac"),
        )
    }

    /// Installs the stand-in cuDNN in `folder` as a whole cuDNN 8 or 9, with cuBLAS.
    pub fn cudnn_in(self, folder: &str, major: u32) -> Self {
        let parts: &[_] = match major {
            8 => &["ops_infer", "cnn_infer"],
            _ => &["graph", "engines_precompiled", "heuristic", "engines_runtime_compiled"],
        };
        let parts = parts.iter().map(|part| format!("libcudnn_{part}.so.{major}"));
        let files = parts.chain(["libcublas.so.12", "libcublasLt.so.12"].map(String::from));
        let machine = self.copy(&format!("{folder}/libcudnn.so.{major}"), &standin("cudnn"));
        files.fold(machine, |machine, file| {
            machine.link(&format!("{folder}/{file}"), &standin("cudnn"))
        })
    }

    /// Installs the stand-in cuDNN 9 in `lib`.
    pub fn with_cudnn(self) -> Self {
        self.cudnn_in("lib", 9)
    }

    /// Sets a variable.
    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref();
        self.variables
            .insert(name.into(), value.to_str().map_or(value.into(), |it| self.expand(it).into()));
        self
    }

    /// `text` with the folder in place of each `@/`.
    pub fn expand(&self, text: &str) -> String {
        text.replace("@/", &format!("{}/", self.folder.path().display()))
    }

    /// A place in its folder, whose parent exists.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Makes `name` a link to `target`.
    pub fn link(self, name: &str, target: &Path) -> Self {
        symlink(target, self.path(name)).unwrap();
        self
    }

    /// Writes a file.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Removes a file.
    pub fn without(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    /// Sets the permissions of a file or folder.
    pub fn mode(self, name: &str, mode: u32) -> Self {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    /// Copies a file as an executable one, by another process: a file that this one had open while
    /// another test forked could not be run.
    pub fn copy(self, name: &str, source: &Path) -> Self {
        assert!(
            Command::new("install").args([source, &self.path(name)]).status().unwrap().success()
        );
        self
    }

    /// Writes an executable file.
    pub fn program(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let source = self.path("draft");
        self.file("draft", content).copy(name, &source)
    }

    /// Writes a shell script.
    pub fn script(self, name: &str, text: &str) -> Self {
        let text = format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{}\n", self.expand(text));
        self.program(name, text)
    }

    /// Compiles C, with `flags` such as `-shared`.
    pub fn compile(self, name: &str, flags: &[&str], source: &str) -> Self {
        let machine = self.file("draft.c", source);
        let files = [machine.path("draft.c"), "-o".into(), machine.path(name)];
        assert!(
            Command::new("cc").arg("-fPIC").args(files).args(flags).status().unwrap().success()
        );
        machine
    }

    /// Makes permissions count for its programs, even if the tests run as root.
    pub fn unprivileged(mut self) -> Self {
        self.is_unprivileged = true;
        self
    }

    /// A program, ready to start in its folder.
    pub fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args.iter().map(|arg| self.expand(arg)));
        command.current_dir(&self.folder).env_clear().envs(&self.variables);
        command
    }

    /// Runs a program in its folder.
    #[track_caller]
    pub fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Run {
        let (log, mut command) = (self.path("standin.log"), self.command(program, args));
        fs::write(&log, "").unwrap();
        let run = || {
            if self.is_unprivileged && rustix::process::geteuid().is_root() {
                obey_permissions();
            }
            process::run(&mut command, b"", LIMIT).unwrap()
        };
        let finished = std::thread::scope(|scope| scope.spawn(run).join().unwrap());
        Run::new(finished, fs::read_to_string(log).unwrap(), self.folder.path())
    }
}

/// Takes root's leave to ignore permissions from the programs that this thread starts.
fn obey_permissions() {
    let mut sets = thread::capabilities(None).unwrap();
    sets.inheritable.remove(CapabilitySet::DAC_OVERRIDE);
    thread::set_capabilities(None, sets).unwrap();
    if thread::capability_is_in_bounding_set(CapabilitySet::DAC_OVERRIDE).unwrap() {
        thread::remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE).unwrap();
    }
}
