"""The operators of ai.onnx.ml that can be rewritten. A rule raises ValueError for a case that it does not cover."""

from build_rules.model.convert.onnx_ml import DOMAIN, ensembles, features, linear, svm
from build_rules.model.convert.onnx_walk import Rule

RULES: dict[tuple[str, str], Rule] = {
    (DOMAIN, "ArrayFeatureExtractor"): features.array_feature_extractor,
    (DOMAIN, "Binarizer"): features.binarizer,
    (DOMAIN, "FeatureVectorizer"): features.feature_vectorizer,
    (DOMAIN, "Imputer"): features.imputer,
    (DOMAIN, "LabelEncoder"): features.label_encoder,
    (DOMAIN, "LinearClassifier"): linear.classifier,
    (DOMAIN, "LinearRegressor"): linear.regressor,
    (DOMAIN, "Normalizer"): features.normalizer,
    (DOMAIN, "OneHotEncoder"): features.one_hot_encoder,
    (DOMAIN, "Scaler"): features.scaler,
    (DOMAIN, "SVMClassifier"): svm.classifier,
    (DOMAIN, "SVMRegressor"): svm.regressor,
    (DOMAIN, "TreeEnsembleClassifier"): ensembles.classifier,
    (DOMAIN, "TreeEnsembleRegressor"): ensembles.regressor,
}
