"""How many bays `permway changes` matches correctly and wrongly, on simulated sleeper positions."""

import numpy as np
from numpy.typing import NDArray

from permway.ballast.alignment import SpacingPattern, align_bays

SLEEPER_SIGMA_M = 0.01  # standard deviation of a sleeper from its nominal position
TRIAL_COUNT = 100


def simulate_sleepers(rng: np.random.Generator, bay_count: int) -> NDArray[np.float64]:
    return 0.6 * np.arange(bay_count + 1) + rng.normal(0, SLEEPER_SIGMA_M, bay_count + 1)


def simulate_survey(
    rng: np.random.Generator, sleepers_m: NDArray[np.float64], first_bay: int, noise_m: float, omits_bay: bool
) -> tuple[SpacingPattern, NDArray[np.int_]]:
    """Return one pass, in either direction with up to 1 % of drift, and its bays' true indices."""
    bay_ids = first_bay + np.arange(len(sleepers_m) - 1)
    if omits_bay:  # a gap in the recording that omits a bay without a trace
        omitted_index = len(bay_ids) // 2
        sleepers_m = np.r_[0, np.cumsum(np.delete(np.diff(sleepers_m), omitted_index))]
        bay_ids = np.delete(bay_ids, omitted_index)
    direction = rng.choice([1, -1])
    drifted_m = direction * sleepers_m * rng.uniform(0.99, 1.01)
    measured_m = (drifted_m + rng.normal(0, noise_m, len(sleepers_m)))[::direction]
    centres_m = (measured_m[1:] + measured_m[:-1]) / 2
    return SpacingPattern.from_lengths(centres_m, np.diff(measured_m)), bay_ids[::direction]


def run_trial(seed: int, bay_count: int, noise_m: float, case: str) -> tuple[int, int, int]:
    """Count the common bays, correct matches and wrong matches. The passes are offset by a quarter."""
    rng, shift = np.random.default_rng(seed), bay_count if case == "different track" else bay_count // 4
    track_m = simulate_sleepers(rng, bay_count + shift)
    old, old_ids = simulate_survey(rng, track_m[: bay_count + 1], 0, noise_m, False)
    new, new_ids = simulate_survey(rng, track_m[shift:], shift, noise_m, case == "one bay slipped")
    matches = align_bays(old, new)
    correct_count = sum(new_ids[i] == old_ids[j] for i, j in matches.items())
    return len(np.intersect1d(old_ids, new_ids)), correct_count, len(matches) - correct_count


if __name__ == "__main__":
    print("| Case | Bays a pass | Noise on a sleeper | Common bays paired | Wrong pairs |\n|---|---|---|---|---|")
    for case in "same track", "one bay slipped", "different track":
        for bay_count in 16, 40, 400:
            for noise_mm in 2, 5:
                common_count, correct_count, wrong_count = np.sum(
                    [run_trial(seed, bay_count, noise_mm / 1000, case) for seed in range(TRIAL_COUNT)], axis=0
                )
                matched_text = f"{100 * correct_count / common_count:.1f} %" if common_count else "none to pair"
                wrong_text = f"{wrong_count} in {bay_count * TRIAL_COUNT:,}"
                print(f"| {case} | {bay_count} | {noise_mm} mm | {matched_text} | {wrong_text} |")
