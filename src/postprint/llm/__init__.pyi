from .messages import Completion as Completion
from .messages import Message as Message
from .model import BudgetSpentError as BudgetSpentError
from .model import ChatModel as ChatModel
from .scripted import ScriptedModel as ScriptedModel
from .specs import connect as connect
