"""R's ``lm()`` and ``anova()`` for a million responses at once."""

from fastanova.design.formula.syntax import FormulaError
from fastanova.model.checks.influence import Influence
from fastanova.model.checks.prediction import Prediction
from fastanova.model.fitting.status import FitWarning, Status
from fastanova.model.inference.multiplicity import adjust
from fastanova.model.results.comparison import Comparison, compare
from fastanova.model.results.fit import Fit
from fastanova.model.results.likelihood_ratios import LikelihoodRatios
from fastanova.model.results.linear import lm, moderate, ols, ols_stack
from fastanova.model.results.oneway import oneway
from fastanova.model.results.repeated import RepeatedTable, repeated
from fastanova.model.results.summaries import from_summary
from fastanova.model.results.tables import AnovaTable, Test
from fastanova.report.document import Document
from fastanova.resampling.bootstrap import Bootstrap, bootstrap
from fastanova.resampling.permutation import PermutationTest, permutation_test
from fastanova.runtime.settings import config, set_config
from fastanova.screening.features import f_classif, f_regression
from fastanova.screening.models import best_subsets, compare_models
from fastanova.screening.scan import Scan, scan
from fastanova.screening.selection import Selection
from fastanova.simulation.power import power, sample_size
from fastanova.simulation.run import simulate
from fastanova.simulation.scenario import Scenario
from fastanova.simulation.storage import read_study
from fastanova.simulation.study import Study

__version__ = "0.4.0"

__all__ = [
    "AnovaTable",
    "Bootstrap",
    "Comparison",
    "Document",
    "Fit",
    "FitWarning",
    "FormulaError",
    "Influence",
    "LikelihoodRatios",
    "PermutationTest",
    "Prediction",
    "RepeatedTable",
    "Scan",
    "Scenario",
    "Selection",
    "Status",
    "Study",
    "Test",
    "adjust",
    "best_subsets",
    "bootstrap",
    "compare",
    "compare_models",
    "config",
    "f_classif",
    "f_regression",
    "from_summary",
    "lm",
    "moderate",
    "ols",
    "ols_stack",
    "oneway",
    "permutation_test",
    "power",
    "read_study",
    "repeated",
    "sample_size",
    "scan",
    "set_config",
    "simulate",
]
