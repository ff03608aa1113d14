"""A benchmark run from top to bottom. It computes the episodes that its folder lacks."""

from contextlib import closing
from functools import lru_cache
from pathlib import Path

from fewshot_uq.config.fewshot import CALIBRATION_EPISODES, Config
from fewshot_uq.fewshot.calibration import with_steps
from fewshot_uq.fewshot.draws import draw_episodes
from fewshot_uq.fewshot.episode_plan import wanted_settings
from fewshot_uq.fewshot.features import feature_sources, wished_precision
from fewshot_uq.fewshot.inputs import open_inputs
from fewshot_uq.fewshot.learning import Learner
from fewshot_uq.fewshot.lineup import line_up, tried_heads
from fewshot_uq.fewshot.pictures import store_pictures
from fewshot_uq.fewshot.plugins import Plugins
from fewshot_uq.fewshot.progress import Progress, log_headline
from fewshot_uq.fewshot.records import experiment_record, provenance_of, resolved_config, run_record
from fewshot_uq.fewshot.storing import PieceWriter, missing_batches
from fewshot_uq.fewshot.stream import finished_pieces
from fewshot_uq.results.folder import claimed
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.shards import Shard
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.steps import build_steps, check_calibration


def run_benchmark(config: Config, folder: Path, shard: Shard, workers: Workers) -> Provenance:
    """Returns the record of this run alone. The folder may hold other runs' cells too."""
    # What is to be done. The quick checks come first, and nothing is written.
    lineup = line_up(config.heads, wanted_settings(config), config.protocol)
    steps = build_steps(config.steps)
    check_calibration(steps, config.calibration_episodes or CALIBRATION_EPISODES)
    fits_steps = not all(step.is_fitted for step in steps)
    inputs = open_inputs(config, lineup.needs, fits_steps)
    draws = draw_episodes(config, inputs, fits_steps)
    precision = wished_precision(config, workers, shard)
    sources = {x.label: x for x in feature_sources(inputs, config, precision, folder)}
    solver = Solver(config.protocol, prefers_kernel=config.solver == "auto")

    # Features are extracted when first needed, and only one backbone's are held at a time.
    features_on = lru_cache(1)(
        lambda x: sources[x].features(inputs, config, solver, workers, draws)
    )
    learner = Learner(features_on, config.seed, folder)
    heads = tried_heads(lineup.heads, [x.test.setting for x in draws], sources.values(), learner)
    fitting_on = lru_cache(1)(lambda backbone: learner.fitting(backbone, heads))

    # What the folder is told, and whether it holds the same experiment.
    config_used = resolved_config(config, inputs, draws, sources.values())
    provenance = provenance_of(
        experiment_record(config, inputs, draws, steps, workers.device),
        run_record(config_used, lineup, shard, workers),
        inputs=inputs,
        sources=sources.values(),
        lineup=lineup,
        heads=heads,
        draws=draws,
    )
    plugins = Plugins(heads, solver, fitting_on, workers)
    edited_harmlessly = plugins.sign(provenance, folder, draws, steps)

    # The work: one stream for each backbone, which is stored and reported as it comes.
    progress = Progress()
    with claimed(folder, provenance, config_used, edited_harmlessly):
        for backbone in sources:
            batches = missing_batches(folder, backbone, lineup.heads, draws, shard)
            if not batches:
                continue
            fitting = fitting_on(backbone)  # extracts and learns, unless a plug-in's signing did
            learner.store_learned()
            fitting = with_steps(fitting, steps, draws, workers, folder=folder, backbone=backbone)
            writer = PieceWriter(folder, backbone)
            with closing(finished_pieces(fitting, batches, workers)) as pieces:
                for finished in progress.bars(pieces):
                    writer.store(finished)
                    log_headline(finished, folder, provenance, backbone)
        store_pictures(folder, provenance, inputs)
    return provenance
