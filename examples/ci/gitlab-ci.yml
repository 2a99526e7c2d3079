# Shows each rule and assertion as a test in GitLab, and keeps the results of a failed job.
training:
  script:
    - ./dev run bash examples/ci/check_training.sh results
  artifacts:
    when: always
    paths: [results]
    reports:
      junit: results/*.xml
