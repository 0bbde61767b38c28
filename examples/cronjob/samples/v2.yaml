apiVersion: examples.oarlock.dev/v2
kind: CronJob
metadata:
  name: weekday-mornings
spec:
  schedule: {minute: "30", hour: "6", dayOfWeek: MON-FRI}
  timeZone: Europe/Paris
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - {name: main, image: "busybox:1.37", command: [date]}
