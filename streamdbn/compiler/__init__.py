"""From a model to a template junction tree, and from the tree to a plan of messages."""

from streamdbn.compiler.choice import Inference, compare_methods, compile_template
from streamdbn.compiler.sectioning import Sectioning
from streamdbn.compiler.template import Template

__all__ = ["Inference", "Sectioning", "Template", "compare_methods", "compile_template"]
