"""Write NLTK's pickled sentence splitter as the tables that it reads today: convert_punkt.py PICKLE FOLDER"""

import pickle
import sys
from pathlib import Path

import nltk
from nltk.tokenize.punkt import save_punkt_params

source, target = (Path(each).resolve() for each in sys.argv[1:])
target.parent.mkdir(parents=True, exist_ok=True)
nltk.data.path.append(str(target.parents[2]))  # NLTK writes only beneath its data folders.
save_punkt_params(pickle.loads(source.read_bytes())._params, str(target))
