//! Feature selection by alternating particle swarm optimization and the yellow saddle goatfish algorithm.
//!
//! A position has a coordinate in `[0, 1]` for each column, and selects the columns above 0.5. Its cost is the inverse
//! accuracy of a decision tree on held-out training rows.

use flowwarden_tables::split::stratified;
use foldhash::HashMap;
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::WorkContext;
use crate::math::{SeededRng, argmax, new_rng};
use crate::trees::{BinnedMatrix, EnsembleScratch, TreeConfig};
use crate::{Result, Samples, TrainingControl};

/// The approximate maximum number of rows that positions are evaluated on.
const MAX_SAMPLE_ROWS: usize = 20_000;
const INERTIA: f32 = 0.4;
const ATTRACTION: f32 = 2.0;
const GROUP_COUNT: usize = 4;
/// The number of iterations without improvement after which a group changes zone.
const STAGNATION_LIMIT: usize = 10;

/// The inverse accuracy, then the number of columns, so that the smaller of two equally accurate subsets is better.
type Cost = (f64, usize);

#[derive(Clone)]
struct Particle {
    position: Vec<f32>,
    cost: Cost,
}

struct SubsetEvaluator {
    train: Samples,
    binned: BinnedMatrix,
    validation: Samples,
    cost_cache: HashMap<Vec<u32>, Cost>,
}

fn decode_columns(position: &[f32]) -> Vec<u32> {
    let columns: Vec<u32> = (0..position.len() as u32).filter(|&column| position[column as usize] > 0.5).collect();
    if columns.is_empty() { vec![argmax(position) as u32] } else { columns }
}

impl SubsetEvaluator {
    fn compute_cost(&self, columns: &[u32]) -> Result<Cost> {
        let context = WorkContext { seed: 0, task_name: "", control: &TrainingControl::default() };
        let (tree, _) = TreeConfig::default().to_forest_config().grow_forest(
            &self.train,
            &self.binned,
            columns.to_vec(),
            context,
        )?;
        let mut probabilities = vec![0.0; self.validation.len() * self.train.class_count];
        tree.predict(&self.validation.x, &mut EnsembleScratch::default(), &mut probabilities);
        let predicted = probabilities.chunks(self.train.class_count).map(argmax);
        let correct_count =
            predicted.zip(&self.validation.labels).filter(|&(class, &label)| class == label as usize).count();
        Ok((self.validation.len() as f64 / correct_count.max(1) as f64, columns.len()))
    }

    fn evaluate_positions(&mut self, mut positions: Vec<Vec<f32>>) -> Result<Vec<Particle>> {
        positions.iter_mut().flatten().for_each(|coordinate| *coordinate = coordinate.clamp(0.0, 1.0));
        let mut uncached: Vec<Vec<u32>> = positions
            .iter()
            .map(|position| decode_columns(position))
            .filter(|c| !self.cost_cache.contains_key(c))
            .collect();
        uncached.sort_unstable();
        uncached.dedup();
        let costs = uncached.par_iter().map(|columns| self.compute_cost(columns)).collect::<Result<Vec<_>>>()?;
        self.cost_cache.extend(uncached.into_iter().zip(costs));
        Ok(positions
            .into_iter()
            .map(|position| Particle { cost: self.cost_cache[&decode_columns(&position)], position })
            .collect())
    }
}

/// Assigns each particle to a group, by a few iterations of k-means.
fn cluster_particles(particles: &[Particle]) -> Vec<usize> {
    let mut centers: Vec<Vec<f32>> =
        particles.iter().take(GROUP_COUNT).map(|particle| particle.position.clone()).collect();
    let mut groups = Vec::new();
    for _ in 0..5 {
        let similarity = |position: &[f32], center: &Vec<f32>| {
            -position.iter().zip(center).map(|(a, b)| (a - b) * (a - b)).sum::<f32>()
        };
        groups = particles
            .iter()
            .map(|p| argmax(&centers.iter().map(|c| similarity(&p.position, c)).collect::<Vec<_>>()))
            .collect();
        for (group, center) in centers.iter_mut().enumerate().filter(|(group, _)| groups.contains(group)) {
            let members = || {
                particles.iter().zip(&groups).filter(|(_, own)| **own == group).map(|(particle, _)| &particle.position)
            };
            *center = (0..center.len())
                .map(|c| members().map(|position| position[c]).sum::<f32>() / members().count() as f32)
                .collect();
        }
    }
    groups
}

/// A step of a Lévy flight with index 1.5, by Mantegna's method.
fn sample_levy_step(rng: &mut SeededRng) -> f32 {
    let [u, v]: [f32; 2] = std::array::from_fn(|_| rng.sample(StandardNormal));
    0.696_6 * u / v.abs().max(1e-6).powf(1.0 / 1.5)
}

/// The chaser of a group, which is its best particle. `None` if the group is empty.
fn find_chaser<'a>(particles: &'a [Particle], groups: &[usize], group: usize) -> Option<&'a Particle> {
    let members = particles.iter().zip(groups).filter(|(_, own)| **own == group).map(|(particle, _)| particle);
    members.reduce(|best, particle| if particle.cost < best.cost { particle } else { best })
}

/// Returns each goatfish's next position. A chaser takes a Lévy step, and the others follow a spiral around it that
/// tightens as `progress` approaches 1.
fn move_goatfish(
    particles: &[Particle],
    groups: &[usize],
    best: &Particle,
    progress: f32,
    rng: &mut SeededRng,
) -> Vec<Vec<f32>> {
    let step = |(particle, &group): (&Particle, &usize)| {
        let chaser = find_chaser(particles, groups, group).unwrap_or(particle);
        let angle = 1.0 + (-2.0 - progress) * rng.random::<f32>();
        let coordinate = |c: usize| match std::ptr::eq(particle, chaser) {
            true if particle.position == best.position => particle.position[c] + 0.1 * sample_levy_step(rng),
            true => particle.position[c] + sample_levy_step(rng) * (particle.position[c] - best.position[c]),
            false => {
                let distance = (rng.random_range(-1.0..1.0) * chaser.position[c] - particle.position[c]).abs();
                chaser.position[c] + distance * angle.exp() * (std::f32::consts::TAU * angle).cos()
            }
        };
        (0..particle.position.len()).map(coordinate).collect()
    };
    particles.iter().zip(groups).map(step).collect()
}

pub(super) fn select_columns(
    samples: &Samples,
    population: usize,
    iterations: usize,
    context: WorkContext<'_>,
) -> Result<Vec<usize>> {
    let excluded_fraction = 1.0 - MAX_SAMPLE_ROWS as f64 / samples.len() as f64;
    let sample = if excluded_fraction > 0.0 {
        &samples.take_rows(&stratified(&samples.labels, excluded_fraction, context.seed).train)
    } else {
        samples
    };
    let split = stratified(&sample.labels, 0.3, context.seed);
    let train = sample.take_rows(&split.train);
    let mut evaluator = SubsetEvaluator {
        binned: BinnedMatrix::new(&train),
        train,
        validation: sample.take_rows(&split.test),
        cost_cache: HashMap::default(),
    };

    let (width, mut rng) = (samples.x.column_count(), new_rng(context.seed, 0));
    let mut particles =
        evaluator.evaluate_positions((0..population).map(|_| (0..width).map(|_| rng.random()).collect()).collect())?;
    let (mut personal_bests, mut best, groups) =
        (particles.clone(), particles[0].clone(), cluster_particles(&particles));
    let (mut velocities, mut group_bests) =
        (vec![vec![0.0; width]; population], [((f64::INFINITY, 0), 0); GROUP_COUNT]);
    let update_bests = |particles: &[Particle], personal_bests: &mut [Particle], best: &mut Particle| {
        for (particle, own) in particles.iter().zip(personal_bests) {
            [own, &mut *best]
                .into_iter()
                .filter(|record| particle.cost < record.cost)
                .for_each(|record| record.clone_from(particle));
        }
    };
    update_bests(&particles, &mut personal_bests, &mut best);
    for iteration in 0..iterations {
        context.control.check_interrupted()?;
        context.control.report_progress(
            context.task_name,
            iteration,
            iterations,
            &format!("accuracy {:.4}", 1.0 / best.cost.0),
        );
        let move_particle = |((particle, own), velocity): ((&Particle, &Particle), &mut Vec<f32>)| {
            for (c, velocity) in velocity.iter_mut().enumerate() {
                let pull: f32 = [own, &best]
                    .iter()
                    .map(|attractor| rng.random::<f32>() * (attractor.position[c] - particle.position[c]))
                    .sum();
                *velocity = INERTIA * *velocity + ATTRACTION * pull;
            }
            particle.position.iter().zip(&*velocity).map(|(position, velocity)| position + velocity).collect()
        };
        particles = evaluator.evaluate_positions(
            particles.iter().zip(&personal_bests).zip(&mut velocities).map(move_particle).collect(),
        )?;
        update_bests(&particles, &mut personal_bests, &mut best);

        let mut next = move_goatfish(&particles, &groups, &best, iteration as f32 / iterations as f32, &mut rng);
        for (group, (record, last_improvement)) in group_bests.iter_mut().enumerate() {
            let cost = find_chaser(&particles, &groups, group).map_or(*record, |chaser| chaser.cost);
            if cost < *record {
                (*record, *last_improvement) = (cost, iteration);
            } else if iteration - *last_improvement >= STAGNATION_LIMIT {
                *last_improvement = iteration;
                for member in (0..population).filter(|&member| groups[member] == group) {
                    next[member] = particles[member]
                        .position
                        .iter()
                        .zip(&best.position)
                        .map(|(own, &best)| own.midpoint(best))
                        .collect();
                }
            }
        }
        particles = evaluator.evaluate_positions(next)?;
        update_bests(&particles, &mut personal_bests, &mut best);
    }
    Ok(decode_columns(&best.position).into_iter().map(|column| column as usize).collect())
}
