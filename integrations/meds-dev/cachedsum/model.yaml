metadata:
  description: >-
    cachedsum's recommended model. A small transformer reads the last 8 events, beside one cached vector in which
    cross-fitted boosted trees and a linear model summarise the earlier history. It needs no GPU.
  links: []
  contacts:
    - name: The cachedsum maintainers
commands:
  unsupervised:
    train: null
    predict: null
  supervised:
    train: >-
      cachedsum run recommended --out "{output_dir}/run" --set "data={dataset_dir}" --set "tasks.task={labels_dir}"
      --set "cache={output_dir}/cache" --set grid.seed=0
      && rm -rf "{output_dir}/model" && cachedsum export "{output_dir}/run" "{output_dir}/model"
    predict: >-
      cachedsum predict "{model_initialization_dir}/model" --data "{dataset_dir}" --labels "{labels_dir}"
      --split "{split}" --out "{output_dir}/predictions.parquet"
