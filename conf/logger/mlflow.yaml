# Needs pip install ".[mlflow]". To look, without telemetry:
# MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri sqlite:///outputs/mlflow.db
_target_: lightning.pytorch.loggers.MLFlowLogger
experiment_name: gatelab
tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,sqlite:///outputs/mlflow.db}
run_name: null # null is the run's folder, or a sweep's setting
