//! The folders in which NVIDIA's pieces are looked for.
//!
//! The order is the user's own installations, then what the shell or the loader would take, then
//! every other installation. Relative entries of `PATH` and its like are passed over, so that
//! nothing is ever taken from the working directory.

use crate::elf::Binary;
use crate::environment::read_lossy;
use crate::settings::{exists, invalid};
use crate::text::word;
use crate::{CompactSort, Environment, Result, Settings, host};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::env::consts::ARCH;
use std::fmt;
use std::path::{Path, PathBuf};

/// A file or folder that may be the one wanted, and what led to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// Where it is.
    pub path: PathBuf,
    /// The variable or convention that named it.
    pub origin: &'static str,
}

const CUDA_ROOT: &str = "MINXLA_CUDA_ROOT";
const LOADED: &str = "the libraries that this process has loaded";
pub(crate) const WSL_FOLDER: &str = "/usr/lib/wsl/lib";

impl Candidate {
    /// The file that a setting names: `path` itself, or the first that `within` finds in that
    /// folder.
    pub(crate) fn named_by(
        setting: &'static str,
        path: &Path,
        name: &str,
        within: fn(&Self, &str) -> Vec<Self>,
    ) -> Result<Self> {
        let named = Self { path: std::path::absolute(path).unwrap_or_default(), origin: setting };
        if !named.path.is_dir() {
            return exists(setting, path).map(|()| named);
        }
        let folders = ["", "bin", "lib64", "lib"].map(|folder| named.join(folder));
        let file = folders.iter().find_map(|folder| within(folder, name).into_iter().next());
        file.ok_or_else(|| invalid(setting, path, &format!("and there is no {name} there")))
    }

    /// The setting that names this very file.
    pub(crate) fn setting(&self) -> Option<&'static str> {
        Some(self.origin).filter(|origin| origin.starts_with("MINXLA_") && !self.is_preferred())
    }

    pub(crate) fn is_preferred(&self) -> bool {
        self.origin == CUDA_ROOT
    }

    /// Whether a variable led to it, and not just minxla's habit of looking everywhere.
    pub(crate) fn is_from_variable(&self) -> bool {
        !self.origin.contains(' ')
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.origin == LOADED
    }

    /// Where its links lead.
    pub fn real_path(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// The file `name` in its folder, or in the folder that its links lead to.
    pub fn beside(&self, name: &str) -> Option<Self> {
        let places = [&self.path, &self.real_path()].map(|path| path.with_file_name(name));
        let path = places.into_iter().find(|path| path.exists())?;
        Some(Self { path, origin: self.origin })
    }

    /// What follows `.so.` in its real name, or failing that in the name that it was found under.
    pub(crate) fn suffix(&self) -> Option<String> {
        [&self.real_path(), &self.path]
            .into_iter()
            .find_map(|path| Some(path.file_name()?.to_str()?.split_once(".so.")?.1.to_owned()))
    }

    /// The major version of a library, by its names or else by the SONAME in its `binary`.
    pub(crate) fn major(&self, binary: Option<&Binary>) -> Option<u32> {
        let soname = || Some(binary?.soname()?.split_once(".so.")?.1.to_owned());
        self.suffix().or_else(soname)?.split('.').next()?.parse().ok()
    }

    /// Whether both libraries have whole versions in their names, and those differ.
    pub(crate) fn differs_in_release(&self, other: &Self) -> bool {
        let release = |library: &Self| library.suffix().filter(|suffix| suffix.contains('.'));
        release(self).zip(release(other)).is_some_and(|(ours, theirs)| ours != theirs)
    }

    pub(crate) fn join(&self, path: impl AsRef<Path>) -> Self {
        Self { path: self.path.join(path), origin: self.origin }
    }

    fn entries(&self, prefix: &str) -> Vec<Self> {
        entries(&self.path, prefix).into_iter().map(|path| self.join(path)).collect()
    }

    /// The program `name` in this folder, even if it is a broken link.
    pub(crate) fn programs(&self, name: &str) -> Vec<Self> {
        let file = self.join(name);
        Vec::from_iter(
            (file.path.symlink_metadata().is_ok() && !file.path.is_dir()).then_some(file),
        )
    }

    /// Every version of the library `stem`, such as `libcudnn.so`, in this folder. Names like
    /// `libcudnn.so.9`, by which the loader would ask, come first.
    pub(crate) fn libraries(&self, stem: &str) -> Vec<Self> {
        let mut files = self.entries(stem);
        files.retain(|file| version_parts(&file.path, stem).is_some());
        files.order_by_key(|file| version_parts(&file.path, stem) != Some(1));
        files
    }
}

/// How many numbers follow `stem` in the name of `path`, if nothing else does.
pub(crate) fn version_parts(path: &Path, stem: &str) -> Option<usize> {
    let suffix = path.file_name()?.to_str()?.strip_prefix(stem)?;
    suffix.chars().all(|c| c.is_ascii_digit() || c == '.').then(|| suffix.matches('.').count())
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&word(&self.path))?;
        let target = self.path.canonicalize().or_else(|_| self.path.read_link()).ok();
        target
            .filter(|it| *it != self.path)
            .iter()
            .try_for_each(|it| write!(f, " -> {}", word(it)))?;
        write!(f, " (from {})", self.origin)
    }
}

/// What `folder` holds under names that start with `prefix`, the highest numbers first.
pub(crate) fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut names: Vec<_> =
        names.filter(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())).collect();
    names.order_by_key(|name| {
        let text = name.to_string_lossy();
        let numbers = text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u64>);
        let numbers: Vec<_> = numbers.collect();
        (!numbers.is_empty(), Reverse(numbers), name.clone())
    });
    names.iter().map(|name| folder.join(name)).collect()
}

/// The folders of one machine.
pub(crate) struct Search {
    program_folders: Vec<Candidate>,
    library_folders: Vec<Candidate>,
    /// The libraries that are in the process already.
    pub loaded: Vec<Candidate>,
}

impl Search {
    pub fn new(settings: &Settings) -> Result<Self> {
        let environment = &settings.environment;
        let preferred = preferred(settings)?;
        let others =
            distinct(installations(environment).iter().flat_map(with_nested).filter(is_folder));
        let programs = |root: &Candidate| [root.join("bin")];
        let libraries = |root: &Candidate| {
            let targets = root.join("targets").entries("");
            let in_targets = targets.into_iter().map(|target| target.join("lib"));
            [root.join("lib64"), root.join("lib")].into_iter().chain(in_targets)
        };
        let program_folders = [
            preferred.iter().flat_map(programs).chain(preferred.clone()).collect(),
            listed(environment, "PATH"),
            others.iter().flat_map(programs).collect(),
        ];
        let library_folders = [
            preferred.iter().flat_map(libraries).chain(preferred.clone()).collect(),
            preferred
                .iter()
                .flat_map(|root| ["compat", "cuda-compat"].map(|it| root.join(it)))
                .collect(),
            listed(environment, "LD_LIBRARY_PATH"),
            loader(environment),
            others.iter().flat_map(libraries).collect(),
        ];
        let loaded = host::loaded_libraries().into_iter();
        let this = Self {
            program_folders: distinct(program_folders.into_iter().flatten().filter(is_folder)),
            library_folders: distinct(library_folders.into_iter().flatten().filter(is_folder)),
            loaded: loaded.map(|path| Candidate { path, origin: LOADED }).collect(),
        };
        if settings.cuda_roots.is_empty() || this.has_preferred_piece() {
            return Ok(this);
        }
        let roots = std::env::join_paths(&settings.cuda_roots).unwrap_or_default();
        Err(invalid(CUDA_ROOT, roots, "which holds no ptxas, driver, cuDNN, cuBLAS or NCCL"))
    }

    fn has_preferred_piece(&self) -> bool {
        let has_piece = |folder: &Candidate| {
            let libraries = ["libcuda.so", "libcudnn.so", "libcublasLt.so", "libnccl.so"];
            !folder.programs("ptxas").is_empty()
                || libraries.iter().any(|stem| !folder.libraries(stem).is_empty())
        };
        let folders = self.program_folders.iter().chain(&self.library_folders);
        folders.filter(|folder| folder.is_preferred()).any(has_piece)
    }

    /// Every program of this name.
    pub fn programs(&self, name: &str) -> Vec<Candidate> {
        distinct(self.program_folders.iter().flat_map(|folder| folder.programs(name)))
    }

    /// Every version of the library `stem`, such as `libcudnn.so`. The folders `first` come before
    /// all others.
    pub fn libraries(&self, stem: &str, first: &[Candidate]) -> Vec<Candidate> {
        let loaded = self.loaded.iter().filter(|it| version_parts(&it.path, stem).is_some());
        let folders = first.iter().chain(&self.library_folders);
        distinct(loaded.cloned().chain(folders.flat_map(|folder| folder.libraries(stem))))
    }

    /// Every library of just this name.
    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Candidate> + 'a {
        self.library_folders
            .iter()
            .map(move |folder| folder.join(name))
            .filter(|it| it.path.exists())
    }
}

fn is_folder(candidate: &Candidate) -> bool {
    candidate.path.is_dir()
}

/// The first name of each file or folder.
fn distinct(candidates: impl Iterator<Item = Candidate>) -> Vec<Candidate> {
    let mut seen = HashSet::new();
    candidates.filter(|candidate| seen.insert(candidate.real_path())).collect()
}

fn listed(environment: &Environment, variable: &'static str) -> Vec<Candidate> {
    from(variable, environment.paths(variable))
}

fn from(origin: &'static str, paths: impl IntoIterator<Item = PathBuf>) -> Vec<Candidate> {
    let absolute = paths.into_iter().filter(|path| path.is_absolute());
    absolute.map(|path| Candidate { path, origin }).collect()
}

fn preferred(settings: &Settings) -> Result<Vec<Candidate>> {
    let mut roots = Vec::new();
    for root in &settings.cuda_roots {
        let path = std::path::absolute(root).ok().filter(|path| path.is_dir());
        let path = path.ok_or_else(|| invalid(CUDA_ROOT, root, "which is no folder"))?;
        roots.extend(with_nested(&Candidate { path, origin: CUDA_ROOT }));
    }
    Ok(roots)
}

/// Folders that may have a `bin` or a `lib`: toolkits, and conda's and Python's environments.
fn installations(environment: &Environment) -> Vec<Candidate> {
    let variables = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_PATH", "NVHPC_ROOT"];
    let pythons = ["VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONUSERBASE"];
    let mut roots: Vec<_> =
        variables.into_iter().chain(pythons).flat_map(|name| listed(environment, name)).collect();

    let flags = environment.variable("XLA_FLAGS").unwrap_or_default().to_string_lossy();
    let data_folders =
        flags.split("--xla_gpu_cuda_data_dir=").skip(1).filter_map(|rest| {
            match rest.strip_prefix(['"', '\'']) {
                Some(quoted) => quoted.split(['"', '\'']).next(),
                None => rest.split_whitespace().next(),
            }
        });
    roots.extend(from("XLA_FLAGS", data_folders.map(PathBuf::from)));

    // A tool may be a link into its installation, or, in a Python environment, out of it.
    let folders = listed(environment, "PATH");
    let tools =
        folders.iter().flat_map(|it| ["nvcc", "ptxas", "python3"].map(|name| it.join(name)));
    let tools =
        tools.filter(|tool| tool.path.exists()).flat_map(|it| [it.path.clone(), it.real_path()]);
    roots
        .extend(from("a tool on PATH", tools.filter_map(|it| Some(it.parent()?.parent()?.into()))));

    if let Some(home) = environment.folder("HOME") {
        let pyenv = entries(&home.join(".pyenv/versions"), "");
        roots.extend(from("the home folder", [home.join(".local")].into_iter().chain(pyenv)));
    }

    let system = |path| environment.system(path);
    let toolkits = ["/usr/local", "/opt"].map(|parent| entries(&system(parent), "cuda")).concat();
    let hpc_sdks = entries(&system(&format!("/opt/nvidia/hpc_sdk/Linux_{ARCH}")), "");
    let packaged = [
        "/usr/lib/cuda",
        "/usr/lib/nvidia-cuda-toolkit",
        "/run/current-system/sw",
        "/usr/local",
        "/usr",
    ];
    roots.extend(from(
        "a usual place",
        [toolkits, hpc_sdks, packaged.map(|it| environment.system(it)).into()].concat(),
    ));
    roots
}

/// An installation, and those within it: pip's wheels, Triton's ptxas, and the toolkits of the HPC
/// SDK.
fn with_nested(root: &Candidate) -> Vec<Candidate> {
    let pythons = ["lib", "lib64"].map(|lib| root.join(lib).entries("python3")).concat();
    let sites =
        pythons.iter().flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.join(name)));
    let wheels = sites.chain([root.clone()]).flat_map(|site| {
        site.join("nvidia").entries("").into_iter().chain([site.join("triton/backends/nvidia")])
    });
    let sdk = match root.path.parent() {
        Some(parent) if root.path.ends_with("compilers") => root.join(parent),
        _ => root.clone(),
    };
    let toolkits = ["cuda", "math_libs"].map(|part| sdk.join(part).entries("1")).concat();
    [root.clone()].into_iter().chain(wheels).chain(toolkits).collect()
}

/// Where the dynamic loader looks, and where drivers are put without telling it.
fn loader(environment: &Environment) -> Vec<Candidate> {
    let mut files = entries(&environment.system("/etc/ld.so.conf.d"), "");
    files.order_by(Ord::cmp);
    files.insert(0, environment.system("/etc/ld.so.conf"));
    let configuration: String = files.iter().map(|file| read_lossy(file) + "\n").collect();
    let configured = configuration.lines().filter_map(|line| line.split('#').next()).map(str::trim);

    // Each path in the loader's cache is a C string. That covers whatever `include` brought in.
    let cache = environment.read("/etc/ld.so.cache");
    let cached = cache.split('\0').filter_map(|path| Some(path.rsplit_once('/')?.0));

    let multiarch = ["", "/nvidia/current", "/nvidia", "/tegra"];
    let multiarch = multiarch.map(|within| format!("/usr/lib/{ARCH}-linux-gnu{within}"));
    let usual = [
        WSL_FOLDER,
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/nvidia/lib64",
        // Colab, Google's container images, and NVIDIA's GPU Operator.
        "/usr/lib64-nvidia",
        "/var/lib/nvidia/lib64",
        "/home/kubernetes/bin/nvidia/lib64",
        "/run/nvidia/driver/usr/lib64",
        "/run/opengl-driver/lib",
        "/.singularity.d/libs",
    ];
    let mut seen = HashSet::new();
    let folders = configured.chain(cached).chain(multiarch.iter().map(String::as_str)).chain(usual);
    let folders = folders.filter(|folder| folder.starts_with('/') && seen.insert(*folder));
    from("a system folder", folders.map(|folder| environment.system(folder)))
}
