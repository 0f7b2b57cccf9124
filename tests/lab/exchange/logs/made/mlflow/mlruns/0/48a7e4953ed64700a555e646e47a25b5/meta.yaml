end_time: 1798680058271
entry_point_name: ''
experiment_id: '0'
lifecycle_stage: active
run_id: 48a7e4953ed64700a555e646e47a25b5
run_name: first try
source_name: ''
source_type: 4
source_version: ''
start_time: 1798680054204
status: 3
tags: []
