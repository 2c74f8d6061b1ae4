"""R's ``lm()`` and ``anova()`` for a million responses at once."""

from .design.syntax import FormulaError
from .model.comparison import Comparison, compare
from .model.fit import Fit
from .model.influence import Influence
from .model.linear import lm, ols, ols_stack
from .model.moderation import moderate
from .model.multiplicity import adjust
from .model.oneway import oneway
from .model.prediction import Prediction
from .model.status import FitWarning, Status
from .model.summaries import from_summary
from .model.tables import AnovaTable, Test
from .report.document import Document
from .resampling.bootstrap import Bootstrap, bootstrap
from .resampling.permutation import PermutationTest, permutation_test
from .runtime.settings import config, set_config
from .screening.features import f_classif, f_regression
from .screening.models import best_subsets, compare_models
from .screening.scan import Scan, scan
from .screening.selection import Selection
from .simulation.power import power, sample_size
from .simulation.run import simulate
from .simulation.scenario import Scenario
from .simulation.storage import read_study
from .simulation.study import Study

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
    "PermutationTest",
    "Prediction",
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
    "sample_size",
    "scan",
    "set_config",
    "simulate",
]
