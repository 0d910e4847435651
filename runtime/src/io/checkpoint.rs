//! The weights of a model, as hubs have them: one `.safetensors` file, or several with an index.

use super::shard::Shard;
use super::{name, pytorch};
use crate::formats::file;
use crate::nn::{
    BatchNorm, Convolution, Dense, Embedding, LayerNorm, Quantisation, RmsNorm, Weight,
};
use crate::tree::{self, Role, Tree};
use crate::{Array, Conv, DType, Device, Result};
use minxla_toolchain::text::decode;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The order of the axes of a layer's weight in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `[outputs, inputs, spatial..]`, as PyTorch's `Linear` and `ConvNd` have it.
    OutputsFirst,
    /// `[spatial.., inputs, outputs]`, as minxla, Flax, Keras and GPT-2's `Conv1D` have it.
    OutputsLast,
}

/// Named arrays in `.safetensors` files, each of which is read only when it is asked for.
///
/// The files are mapped into memory, and the CPU uses an array where it is. So nothing may write to a
/// file while its arrays are in use. To replace it, as [`save`](super::save) does, is safe.
///
/// Its layers take PyTorch's names and order of axes.
///
/// ```no_run
/// use minxla::{DType, io::Checkpoint, nn::Quantisation};
///
/// let weights = Checkpoint::open("SmolLM2-135M")?.cast(DType::F32).quantise(Quantisation::Int8);
/// let block = weights.at("model.layers.0");
/// let norm = block.rms_norm("input_layernorm", 1e-5)?;
/// let queries = block.dense("self_attn.q_proj")?;
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone)]
pub struct Checkpoint {
    /// What messages call it.
    path: PathBuf,
    entries: Arc<BTreeMap<String, Entry>>,
    /// What is put before each name that is asked for. It is empty, or ends in a dot.
    prefix: String,
    dtype: Option<DType>,
    quantisation: Option<Quantisation>,
    device: Option<Device>,
}

#[derive(Clone)]
struct Entry {
    shard: Arc<Shard>,
    /// Its name there.
    name: String,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Opens a `.safetensors` file, the `.json` index of several, or a folder that has
    /// `model.safetensors` or `model.safetensors.index.json`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_owned();
        if path.is_dir() {
            let [whole, index] =
                ["model.safetensors", "model.safetensors.index.json"].map(|name| path.join(name));
            path = if index.exists() && !whole.exists() { index } else { whole };
        }
        if path.extension().is_none_or(|suffix| suffix != "json") {
            return Ok(Self::of_shard(Shard::open(&path)?));
        }

        let bytes = std::fs::read(&path).map_err(|why| file::blame(&path, why.into()))?;
        let index: Index = serde_json::from_str(&decode(&bytes))
            .map_err(|why| file::invalid(&path, format!("it is no index of shards: {why}")))?;
        let mut shards = BTreeMap::new();
        let mut entries = BTreeMap::new();
        for (name, file) in index.weight_map {
            if Path::new(&file).file_name().is_none_or(|it| *it != *file) {
                return Err(file::invalid(&path, format!("the shard {file:?} is not beside it")));
            }
            if !shards.contains_key(&file) {
                shards.insert(file.clone(), Arc::new(Shard::open(&path.with_file_name(&file))?));
            }
            entries.insert(name.clone(), Entry { shard: shards[&file].clone(), name });
        }
        Ok(Self::new(path, entries))
    }

    /// The one whose file has these `bytes`, such as those of `include_bytes!`. They are not copied.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Shard::from_bytes(Arc::new(bytes)).map(Self::of_shard)
    }

    fn of_shard(shard: Shard) -> Self {
        let shard = Arc::new(shard);
        let entry = |name: String| (name.clone(), Entry { shard: shard.clone(), name });
        Self::new(shard.path.clone(), shard.names().into_iter().map(entry).collect())
    }

    fn new(path: PathBuf, entries: BTreeMap<String, Entry>) -> Self {
        let entries = Arc::new(entries);
        Self { path, entries, prefix: String::new(), dtype: None, quantisation: None, device: None }
    }

    /// Gives each array of floats this type as it is read.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Quantises the weight of each [`dense`](Self::dense) and [`embedding`](Self::embedding) as it is read.
    #[must_use]
    pub fn quantise(self, quantisation: impl Into<Option<Quantisation>>) -> Self {
        Self { quantisation: quantisation.into(), ..self }
    }

    /// [Ties](Array::to_device) each array to `device`.
    #[must_use]
    pub fn to_device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// The arrays whose names start with `prefix` and a dot, under the rest of their names.
    #[must_use]
    pub fn at(&self, prefix: impl Display) -> Self {
        Self { prefix: format!("{}{prefix}.", self.prefix), ..self.clone() }
    }

    /// The same arrays, each under what `rename` makes of its name. No two may get the same.
    pub fn rename(self, mut rename: impl FnMut(&str) -> String) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for name in self.names() {
            let entry = self.entry(name)?;
            let renamed = rename(name);
            if let Some(other) = entries.insert(renamed.clone(), entry.clone()) {
                let why =
                    format!("`{}` and `{}` are both renamed `{renamed}`", other.name, entry.name);
                return Err(file::invalid(&self.path, why));
            }
        }
        Ok(Self { entries: Arc::new(entries), prefix: String::new(), ..self })
    }

    /// The names of its arrays, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter_map(|name| name.strip_prefix(&self.prefix))
    }

    /// Whether it has an array of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entry(name).is_ok()
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let name = format!("{}{name}", self.prefix);
        self.entries.get(&name).ok_or_else(|| {
            let error = file::invalid(&self.path, format!("it has no array `{name}`"));
            match self.entries.keys().find(|other| other.ends_with(&name) || name.ends_with(*other))
            {
                Some(other) => error.with_evidence(format!("it has `{other}`")),
                None => error,
            }
        })
    }

    /// An array as it is stored.
    fn stored(&self, name: &str) -> Result<Array> {
        let entry = self.entry(name)?;
        let array = Array::from_literal(entry.shard.read(&entry.name)?);
        Ok(self.device.as_ref().map_or(array.clone(), |device| array.to_device(device)))
    }

    /// `array` with the type that has been asked for. It is computed now, so that only one array at a time
    /// is in memory twice.
    fn finish(&self, mut array: Array) -> Result<Array> {
        let stored = array.dtype()?;
        if let Some(dtype) = self.dtype.filter(|&dtype| dtype != stored && stored.is_float()) {
            array = array.astype(dtype);
        }
        if array.node()?.is_pending() {
            tree::eval(&array)?;
        }
        Ok(array)
    }

    /// One of its arrays.
    pub fn array(&self, name: &str) -> Result<Array> {
        self.finish(self.stored(name)?)
    }

    fn optional(&self, name: &str) -> Result<Option<Array>> {
        self.contains(name).then(|| self.array(name)).transpose()
    }

    fn weight(&self) -> Result<Weight> {
        let matrix = self.stored("weight")?;
        if matrix.shape()?.len() != 2 {
            let why = format!("`{}weight` is {}, not a matrix", self.prefix, matrix.node()?.ty);
            return Err(file::invalid(&self.path, why));
        }
        match self.quantisation {
            Some(quantisation) => Weight::new(matrix).quantise(quantisation),
            None => self.finish(matrix).map(Weight::new),
        }
    }

    /// The `Linear` of this name.
    pub fn dense(&self, name: impl Display) -> Result<Dense<Weight>> {
        let layer = self.at(name);
        Ok(Dense::from_weights(layer.weight()?, layer.optional("bias")?))
    }

    /// The `Embedding` of this name.
    pub fn embedding(&self, name: impl Display) -> Result<Embedding<Weight>> {
        self.at(name).weight().map(Embedding::from_weights)
    }

    /// The `ConvNd` of this name, or the `ConvTransposeNd` if the `options` are [transposed](Conv::transposed).
    pub fn convolution(&self, name: impl Display, options: Conv) -> Result<Convolution> {
        let layer = self.at(name);
        let weight = self.finish(pytorch::outputs_last(&layer.stored("weight")?, &options))?;
        Ok(Convolution::from_weights(weight, layer.optional("bias")?, options))
    }

    /// The `LayerNorm` of this name.
    pub fn layer_norm(&self, name: impl Display, epsilon: f64) -> Result<LayerNorm> {
        let layer = self.at(name);
        Ok(LayerNorm::from_weights(layer.array("weight")?, layer.optional("bias")?, epsilon))
    }

    /// The `RMSNorm` of this name.
    pub fn rms_norm(&self, name: impl Display, epsilon: f64) -> Result<RmsNorm> {
        Ok(RmsNorm::from_weights(self.at(name).array("weight")?, epsilon))
    }

    /// The `BatchNormNd` of this name.
    pub fn batch_norm(&self, name: impl Display, epsilon: f64) -> Result<BatchNorm> {
        let layer = self.at(name);
        let statistics = [layer.array("running_mean")?, layer.array("running_var")?];
        Ok(BatchNorm::from_weights(
            layer.array("weight")?,
            layer.optional("bias")?,
            statistics,
            epsilon,
        ))
    }

    /// A tree like `template` with the arrays that are under its paths. Each must have the template's shape,
    /// once a layer's weight has been transposed from `layout`. The template is not computed. Unlike with
    /// [`restore`](super::restore), types and devices are the checkpoint's, and no array may be missing.
    #[track_caller]
    pub fn restore<T: Tree>(&self, template: &T, layout: Layout) -> Result<T> {
        let mut nodes = Vec::new();
        for leaf in tree::leaves(template) {
            let name = name(&leaf.path);
            let mut array = self.stored(name)?;
            let options = match leaf.role {
                Role::OutputsLast => Some(Conv::new()),
                Role::Transposed { groups } => Some(Conv::new().transposed().groups(groups)),
                Role::Plain | Role::Statistic | Role::Optional => None,
            };
            if let (Some(options), Layout::OutputsFirst) = (options, layout) {
                array = pytorch::outputs_last(&array, &options);
            }
            let (found, wanted) = (array.shape()?, leaf.array.shape()?);
            if found != wanted {
                let why =
                    format!("`{}{name}` has the shape {found:?}, not {wanted:?}", self.prefix);
                return Err(file::invalid(&self.path, why));
            }
            nodes.push(self.finish(array)?.node()?.clone());
        }
        Ok(tree::rebuild(template, Ok(nodes), Location::caller()))
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({}, {} arrays)", self.path.display(), self.names().count())
    }
}
