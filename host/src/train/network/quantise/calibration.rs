//! The range and the mean of every channel, measured on sample images.

use passerby_core::nn::TensorId;

use crate::train::network::{Network, Normalisation, Pass};

/// One tensor's statistics, indexed by channel.
pub struct TensorStatistics {
    pub max_magnitudes: Vec<f32>,
    pub means: Vec<f32>,
}

/// The statistics of each tensor of a network.
pub struct Calibration(Vec<TensorStatistics>);

impl Calibration {
    /// Runs `network` on `image_count` images. `load_image` receives the index of each, and fills in the input.
    pub fn measure_tensors(
        network: &Network,
        image_count: usize,
        mut load_image: impl FnMut(usize, &mut [f32]),
    ) -> Self {
        let graph = &network.graph;
        let create_statistics = |index| {
            let zeros = vec![0.0; graph.get_shape(TensorId(index)).channel_count];
            TensorStatistics { max_magnitudes: zeros.clone(), means: zeros }
        };
        let mut tensors: Vec<_> = (0..=graph.get_layers().len()).map(create_statistics).collect();
        let mut pass = Pass::new(graph, 1);
        for image_index in 0..image_count {
            load_image(image_index, pass.get_input_mut());
            pass.run_forward(network, Normalisation::Running);
            for (index, TensorStatistics { max_magnitudes, means }) in tensors.iter_mut().enumerate() {
                let pixels = pass.get_tensor(TensorId(index)).chunks_exact(means.len());
                let weight = 1.0 / (pixels.len() * image_count) as f32;
                for pixel in pixels {
                    for ((max_magnitude, mean), value) in
                        max_magnitudes.iter_mut().zip(&mut *means).zip(pixel)
                    {
                        *max_magnitude = max_magnitude.max(value.abs());
                        *mean += weight * value;
                    }
                }
            }
        }
        Self(tensors)
    }

    pub(super) fn get_statistics(&self, tensor: TensorId) -> &TensorStatistics {
        &self.0[tensor.0]
    }
}
