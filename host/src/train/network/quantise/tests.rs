//! Compares the int8 runtime with the float network on random graphs.

use passerby_core::nn::{self, Interpreter, Shape, TensorId, Window};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Calibration, FixedScales, quantise_network};
use crate::train::network::{Activation, Graph, Network, Normalisation, Pass};

const INPUT_SCALE: f32 = 1.0 / 64.0;

/// A graph with every operation, a convolutional output and a linear output.
fn sample_graph(rng: &mut ChaCha8Rng) -> (Graph, [TensorId; 2]) {
    let sample_window =
        |rng: &mut ChaCha8Rng, stride| Window { size: *[3, 5, 7].choose(rng).unwrap(), stride };
    let sample_activation =
        |rng: &mut ChaCha8Rng| *[Activation::BatchNorm, Activation::BatchNormRelu].choose(rng).unwrap();
    let [height, width, channel_count] = [4..20, 3..90, 1..7].map(|range| rng.random_range(range));
    let mut graph = Graph::new(Shape { height, width, channel_count });
    let (stem_stride, group_count) = (rng.random_range(1..=2), rng.random_range(1..=6));
    let stem = graph.add_convolution(
        TensorId::INPUT,
        sample_window(rng, stem_stride),
        rng.random_range(4..12),
        sample_activation(rng),
    );
    let fine = graph.add_convolution(stem, Window::POINTWISE, 4 * group_count, sample_activation(rng));
    let coarse = graph.add_depthwise(fine, sample_window(rng, 2), sample_activation(rng));
    let branch = graph.add_depthwise(coarse, sample_window(rng, 1), sample_activation(rng));
    let coarse = graph.add_sum(branch, coarse);
    let upsampled = graph.add_upsample(coarse, fine);
    let sum = graph.add_sum(upsampled, fine);
    let map = graph.add_convolution(sum, sample_window(rng, 1), rng.random_range(4..8), Activation::Bias);
    let strip_count = if graph.get_shape(sum).height.is_multiple_of(2) { 2 } else { 1 };
    let pooled = graph.add_pool(sum, strip_count);
    let vector = graph.add_linear(pooled, rng.random_range(4..20), Activation::BatchNorm);
    (graph, [map, vector])
}

fn sample_network(rng: &mut ChaCha8Rng, graph: Graph) -> Network {
    let mut network = Network::new(graph, rng.random());
    for (parameters, moments) in network.parameters.iter_mut().zip(&mut network.moments) {
        parameters
            .gain
            .fill_with(|| rng.random_range(0.5..1.5) * if rng.random_bool(0.2) { -1.0 } else { 1.0 });
        parameters.bias.fill_with(|| rng.random_range(-0.3..0.3));
        moments.mean.fill_with(|| rng.random_range(-0.3..0.3));
        moments.variance.fill_with(|| rng.random_range(0.5..2.0));
    }
    network
}

/// For each output, the RMS and the largest difference between int8 and float, in steps of the output. The
/// largest float output is 100 steps.
fn measure_errors(rng: &mut ChaCha8Rng, network: &Network, outputs: [TensorId; 2]) -> [(f32, f32); 2] {
    let shape = network.graph.get_shape(TensorId::INPUT);
    let images: Vec<Vec<i8>> =
        (0..4).map(|_| (0..shape.count_values()).map(|_| rng.random()).collect()).collect();
    let load_image = |index: usize, input: &mut [f32]| {
        input
            .iter_mut()
            .zip(&images[index])
            .for_each(|(value, &code)| *value = f32::from(code) * INPUT_SCALE);
    };
    let calibration = Calibration::measure_tensors(network, images.len(), load_image);
    let magnitudes = outputs.iter().flat_map(|&output| &calibration.get_statistics(output).max_magnitudes);
    let scales = FixedScales { input: INPUT_SCALE, output: magnitudes.copied().fold(0.0, f32::max) / 100.0 };
    let file = quantise_network(network, &calibration, scales);

    let (quantised, mut interpreter) =
        (nn::Network::parse(&file).unwrap(), Interpreter::<{ 192 * 1024 }>::new());
    interpreter.start(&quantised, shape).unwrap();
    interpreter.get_input_mut().copy_from_slice(&images[0]);
    assert!(interpreter.run(&quantised, &mut { u32::MAX }, &mut |_, _| {}).is_ready());
    let mut pass = Pass::new(&network.graph, 1);
    load_image(0, pass.get_input_mut());
    pass.run_forward(network, Normalisation::Running);
    [0, 1].map(|index| {
        let actual = interpreter.get_output(&quantised, index).unwrap();
        assert_eq!(actual.shape, network.graph.get_shape(outputs[index]));
        let pairs = actual.values.iter().zip(pass.get_tensor(outputs[index]));
        let errors: Vec<_> =
            pairs.map(|(&code, value)| (f32::from(code) - value / scales.output).abs()).collect();
        let mean_square = errors.iter().map(|error| error * error).sum::<f32>() / errors.len() as f32;
        (mean_square.sqrt(), errors.into_iter().fold(0.0, f32::max))
    })
}

fn assert_errors_are_small(seed: u64, errors: [(f32, f32); 2]) {
    // Rounding the output alone gives an RMS error of 0.29. The linear layer reads means of noise, which have the
    // scale of the noise and so span few steps.
    let [(map_rms, map_max), (vector_rms, vector_max)] = errors;
    assert!(
        map_rms < 0.6 && map_max < 3.0 && vector_rms < 2.5 && vector_max < 5.0,
        "seed {seed}: {errors:?}"
    );
}

#[test]
fn int8_outputs_match_float_outputs_on_random_graphs() {
    for seed in 0..60 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (graph, outputs) = sample_graph(rng);
        let network = sample_network(rng, graph);
        assert_errors_are_small(seed, measure_errors(rng, &network, outputs));
    }
}

#[test]
fn dead_constant_and_unevenly_scaled_channels_are_quantised_accurately() {
    for seed in 0..20 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (graph, outputs) = sample_graph(rng);
        let mut network = sample_network(rng, graph);
        for parameters in &mut network.parameters[..4] {
            parameters.gain[..3].copy_from_slice(&[0.0, 0.0, 1e-3]);
            parameters.bias[..3].copy_from_slice(&[0.0, 0.5, -1e-2]);
        }
        assert_errors_are_small(seed, measure_errors(rng, &network, outputs));
    }
}
