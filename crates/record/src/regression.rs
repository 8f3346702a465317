//! Whether a run did worse than its baseline, by more than chance explains.
//!
//! No fixed drop defines that: three runs of a good agent often lose one. The tests are exact and
//! one-sided, and each spends half of the 5% of false alarms that is accepted.

use serde::{Deserialize, Serialize};
use statrs::function::factorial::ln_binomial;
use ts_rs::TS;

use super::{Count, Interval, stats};

const SIGNIFICANT: f64 = 0.025;

/// How a pass rate moved.
#[derive(Debug, Clone, Default, Serialize, Deserialize, TS)]
#[cfg_attr(any(test, feature = "testing"), derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
#[ts(export_to = "run.ts")]
pub struct Shift {
    pub base: Count,
    pub head: Count,
    /// The head's rate less the base's, as a fraction.
    pub points: f64,
    pub interval: Interval,
    /// One-sided, in the direction that it moved. A cell's is corrected for the number of cells.
    pub p: f64,
    pub verdict: ShiftVerdict,
    /// For a change from all to none that `p` alone does not prove: the runs a side that would.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub runs_to_be_sure: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[cfg_attr(any(test, feature = "testing"), derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[ts(export_to = "run.ts")]
pub enum ShiftVerdict {
    Regressed,
    Improved,
    /// There is no evidence of a change.
    #[default]
    Unchanged,
}

/// The base's count and the head's. Both have a scored attempt.
pub(super) type Sides = (Count, Count);

/// Fisher's test for each cell, with Holm's correction across them.
pub(super) fn of_cells(cells: &[Sides]) -> Vec<Shift> {
    let (lower, upper): (Vec<f64>, Vec<f64>) = cells.iter().map(|cell| tails(&[*cell])).unzip();
    let corrected = holm(&lower).into_iter().zip(holm(&upper));
    let shifts = cells.iter().zip(corrected).map(|(sides, tails)| {
        let mut shift = shift(*sides, tails);
        if shift.points.abs() == 1.0 && shift.verdict == ShiftVerdict::Unchanged {
            let fell = shift.points < 0.0;
            shift.verdict = if fell { ShiftVerdict::Regressed } else { ShiftVerdict::Improved };
            let p = |runs: &u32| (-ln_binomial(u64::from(2 * runs), (*runs).into())).exp();
            shift.runs_to_be_sure = (1..).find(|runs| p(runs) * cells.len() as f64 <= SIGNIFICANT);
        }
        shift
    });
    shifts.collect()
}

/// The same test over all the cells at once, each compared only with itself.
pub(super) fn of_suite(cells: &[Sides]) -> Shift {
    shift((cells.iter().map(|it| it.0).sum(), cells.iter().map(|it| it.1).sum()), tails(cells))
}

fn shift((base, head): Sides, (lower, upper): (f64, f64)) -> Shift {
    let points = head.rate().unwrap_or(0.0) - base.rate().unwrap_or(0.0);
    let verdict = match lower < upper {
        _ if lower.min(upper) > SIGNIFICANT + 1e-12 => ShiftVerdict::Unchanged,
        true => ShiftVerdict::Regressed,
        false => ShiftVerdict::Improved,
    };
    let (interval, p) = (stats::newcombe(head, base), lower.min(upper));
    Shift { base, head, points, interval, p, verdict, runs_to_be_sure: None }
}

/// The chances that the head gets so few of each cell's passes, and so many, if nothing changed.
fn tails(cells: &[Sides]) -> (f64, f64) {
    let (mut chances, mut observed) = (vec![1.0], 0);
    for (base, head) in cells {
        let passes = base.pass + head.pass;
        let least = passes.saturating_sub(base.counted);
        let ways = |of: u32, taken: u32| ln_binomial(of.into(), taken.into());
        let all = ways(base.counted + head.counted, passes);
        let own: Vec<f64> = (least..=passes.min(head.counted))
            .map(|got| (ways(head.counted, got) + ways(base.counted, passes - got) - all).exp())
            .collect();
        if own.len() > 1 {
            observed += (head.pass - least) as usize;
            let mut sums = vec![0.0; chances.len() + own.len() - 1];
            for (got, chance) in own.iter().enumerate() {
                sums[got..].iter_mut().zip(&chances).for_each(|(sum, it)| *sum += it * chance);
            }
            chances = sums;
        }
    }
    let sum = |chances: &[f64]| chances.iter().sum::<f64>().min(1.0);
    (sum(&chances[..=observed]), sum(&chances[observed..]))
}

fn holm(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p.len()).collect();
    order.sort_by(|a, b| p[*a].total_cmp(&p[*b]));
    let (mut corrected, mut highest) = (vec![1.0; p.len()], 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest.max(p[index] * (p.len() - rank) as f64);
        corrected[index] = highest.min(1.0);
    }
    corrected
}

#[cfg(test)]
mod tests {
    use super::ShiftVerdict::*;
    use super::*;
    use rand::{RngExt, SeedableRng};

    fn sides((base, head, counted): (u32, u32, u32)) -> Sides {
        (Count { pass: base, counted }, Count { pass: head, counted })
    }

    fn alone(cell: (u32, u32, u32)) -> Shift {
        of_cells(&[sides(cell)]).remove(0)
    }

    #[test]
    fn one_cell_needs_evidence_or_a_fall_from_all_to_none() {
        let verdicts = [(5, 4, 5), (10, 5, 10), (90, 75, 100), (1, 0, 1), (5, 10, 10), (0, 0, 3)];
        let verdicts = verdicts.map(|cell| alone(cell).verdict);
        assert_eq!(verdicts, [Unchanged, Regressed, Regressed, Regressed, Improved, Unchanged]);
        assert_eq!([(1, 0, 1), (4, 0, 4)].map(|it| alone(it).runs_to_be_sure), [Some(4), None]);
    }

    /// SciPy 1.17.1: `fisher_exact(alternative='less')`, and for the suite the convolution of
    /// `hypergeom.pmf`.
    #[test]
    fn p_matches_scipy() {
        let suite = of_suite(&[(3, 1, 3), (9, 6, 10), (2, 2, 4), (5, 5, 5)].map(sides));
        let p = [alone((10, 5, 10)).p, alone((90, 75, 100)).p, suite.p];
        let expected = [0.016253869969, 0.004251785739, 0.072910216718];
        assert!(p.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{p:?}");
    }

    #[test]
    fn many_cells_raise_the_bar_for_each() {
        assert_eq!(of_cells(&[(10, 5, 10), (9, 9, 10)].map(sides))[0].verdict, Unchanged);
        assert_eq!(holm(&[0.25, 0.125, 0.3125]), [0.5, 0.375, 0.5]);
    }

    /// The share of simulated pairs of runs, of 18 cells of 3 attempts, that are called regressed.
    fn alarms(base_rate: f64, head_rate: f64) -> f64 {
        const TRIALS: usize = 2000;
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let mut passes = |rate| (0..3).filter(|_| random.random_bool(rate)).count() as u32;
        let alarms = (0..TRIALS).filter(|_| {
            let cells: Vec<_> =
                (0..18).map(|_| sides((passes(base_rate), passes(head_rate), 3))).collect();
            of_cells(&cells).iter().chain([&of_suite(&cells)]).any(|it| it.verdict == Regressed)
        });
        alarms.count() as f64 / TRIALS as f64
    }

    #[test]
    fn noise_seldom_raises_the_alarm_and_a_real_fall_mostly_does() {
        let (unchanged, fallen) = (alarms(0.95, 0.95), alarms(0.95, 0.7));
        println!("unchanged {unchanged}, fallen {fallen}");
        assert!(unchanged < 0.06 && fallen > 0.8);
    }
}
