//! A small convolutional network, and its training on [Fashion-MNIST](crate::fashion).

use crate::fashion::{CLASSES, Examples, SIDE};
use anyhow::{Context, Result, ensure};
use minxla::nn::{self, AdamW, Convolution, Dense};
use minxla::{Array, Conv, Device, Padding, io, jit, pmap, random, tree, value_and_grad};
use std::path::Path;

/// Two convolutions, each with pooling, and two dense layers.
#[derive(Clone)]
pub struct Cnn {
    convolutions: [Convolution; 2],
    hidden: Dense,
    output: Dense,
}

tree!(Cnn { convolutions, hidden, output });

impl Cnn {
    fn new(key: &Array) -> Self {
        let [a, b, c, d] = random::split(key);
        let convolution = |key, inputs, outputs| {
            Convolution::new(key, inputs, outputs, [3, 3], Conv::new().padding(Padding::Same))
        };
        Self {
            convolutions: [convolution(&a, 1, 32), convolution(&b, 32, 64)],
            hidden: Dense::new(&c, (SIDE / 4).pow(2) * 64, 128),
            output: Dense::new(&d, 128, CLASSES),
        }
    }

    fn logits(&self, photos: &Array) -> Array {
        let stage = |x: Array, layer: &Convolution| {
            layer.apply(&x).relu().max_pool([2], [2], Padding::Valid)
        };
        let features = self.convolutions.iter().fold(photos.expand_dims(-1) / 255, stage);
        self.output.apply(&self.hidden.apply(&features.flatten(1)).relu())
    }

    /// The share of the first `count` of `examples` that it labels rightly.
    pub fn accuracy(&self, examples: &Examples, count: usize) -> Result<f64> {
        const BATCH: usize = 250;
        let hits = jit(|(photos, labels): &(Array, Array)| {
            self.logits(photos).argmax(-1).equal(labels).sum_all()
        });
        let (count, mut total) = (count.min(examples.count), 0);
        for start in (0..count).step_by(BATCH) {
            let (start, size) = (Array::from(start as i64), BATCH.min(count - start));
            let rows = |all: &Array| all.dynamic_slice(&start, size, 0);
            total += hits(&(rows(&examples.photos), rows(&examples.labels))).item::<i32>()?;
        }
        Ok(f64::from(total) / count as f64)
    }
}

/// What each device has a copy of.
type Replica = (Cnn, AdamW<Cnn>);

/// All that a run needs to go on as if it had never stopped.
pub struct State {
    /// The network so far.
    pub model: Cnn,
    optimiser: AdamW<Cnn>,
    /// What shuffles the examples.
    key: Array,
    /// The number of examples in a step, as a `u32`.
    batch: Array,
    /// The loss at each step so far.
    pub losses: Vec<f32>,
}

impl State {
    /// The start of a run.
    pub fn new(device: &Device, seed: u64, batch: u32, rate: f32) -> Self {
        let [first, key] = random::split(&random::key(seed).to_device(device));
        let model = tree::to_device(&Cnn::new(&first), device);
        let optimiser = tree::to_device(&AdamW::new(&model, rate), device);
        Self { model, optimiser, key, batch: batch.into(), losses: Vec::new() }
    }

    fn stored(&self, losses: Array) -> Checkpoint {
        let Self { model, optimiser, key, batch, .. } = self;
        Checkpoint {
            model: model.clone(),
            optimiser: optimiser.clone(),
            key: key.clone(),
            batch: batch.clone(),
            losses,
        }
    }

    /// Writes a checkpoint.
    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(io::save(path, &self.stored(Array::from_slice([self.losses.len()], &self.losses)))?)
    }

    /// What a checkpoint holds, on the same device as this.
    pub fn restore(&self, path: &Path) -> Result<Self> {
        let losses = io::load(path)?
            .remove("losses")
            .with_context(|| format!("{} is no checkpoint of this program", path.display()))?;
        let Checkpoint { model, optimiser, key, batch, losses } =
            io::restore(path, &self.stored(losses))?;
        Ok(Self { model, optimiser, key, batch, losses: losses.to_vec()? })
    }

    /// The number of examples in a step.
    pub fn batch(&self) -> Result<usize> {
        Ok(self.batch.item::<u32>()? as usize)
    }

    /// Trains until it has made `steps` in all, and calls `after_step` after each. The examples that
    /// do not fill a batch sit an epoch out. Each of the `devices` takes a share of every batch, and has a
    /// copy of the network.
    pub fn train(
        &mut self,
        examples: &Examples,
        devices: &[Device],
        steps: usize,
        mut after_step: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let batch = self.batch()?;
        let share = batch / devices.len();
        ensure!(
            share * devices.len() == batch,
            "{} devices cannot share a batch of {batch}",
            devices.len()
        );
        let step =
            pmap(devices, |axis, ((model, optimiser), order, start): &(Replica, Array, Array)| {
                let rows = order.dynamic_slice(start, share, 0);
                let loss = |model: &Cnn| {
                    nn::cross_entropy(
                        &model.logits(&examples.photos.get(&rows)),
                        &examples.labels.get(&rows),
                    )
                    .mean_all()
                };
                let (loss, gradients) = axis.mean(&value_and_grad(loss)(model));
                (optimiser.update(model, &gradients), loss)
            });
        let each = examples.count.checked_div(batch).filter(|&it| it > 0);
        let each =
            each.with_context(|| format!("{} examples make no batch of {batch}", examples.count))?;
        let mut replicas = vec![(self.model.clone(), self.optimiser.clone()); devices.len()];
        while self.losses.len() < steps {
            let epoch = self.losses.len() / each;
            let order = random::permutation(
                &random::fold_in(&self.key, Array::from(epoch as u32)),
                examples.count,
            );
            let orders = Vec::from_iter(devices.iter().map(|device| order.to_device(device)));
            for done in self.losses.len()..steps.min((epoch + 1) * each) {
                let start = |rank| Array::from((done % each * batch + rank * share) as i32);
                let args = replicas
                    .into_iter()
                    .enumerate()
                    .map(|(rank, it)| (it, orders[rank].clone(), start(rank)));
                let losses: Vec<Array>;
                (replicas, losses) = step(&Vec::from_iter(args))?.into_iter().unzip();
                self.losses.push(losses[0].item()?);
                (self.model, self.optimiser) = replicas[0].clone();
                after_step(self)?;
            }
        }
        Ok(())
    }
}

struct Checkpoint {
    model: Cnn,
    optimiser: AdamW<Cnn>,
    key: Array,
    batch: Array,
    losses: Array,
}

tree!(Checkpoint { model, optimiser, key, batch, losses });
