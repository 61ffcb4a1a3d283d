# The figures that the two papers print, in their own units.

vcae:
  title: Effect of backdoor attacks over the complexity of the latent space distribution
  authors: Chacón and Najafirad
  # Table I, on MNIST. The paper calls the total correlation "entropy".
  latent:
    baseline: {total_correlation: 0.4225, kl: 0}
    backdoor: {total_correlation: 0.537, kl: 2.1449}
    backdoor_clean: {total_correlation: 0.4811, kl: 2.5948}

# All figures below are percentages.
tmm:
  title: Adversarial Defense using Targeted Manifold Manipulation
  authors: anonymous authors

  # Table 1, by the kind of model.
  accuracy:
    gtsrb: {plain: 97.56, trap: 96.99}
    svhn: {plain: 96.23, trap: 96.21}
    cifar10: {plain: 94.13, trap: 94.01}
    tiny_imagenet: {plain: 58.73, trap: 55.7}
  trigger_accuracy:
    gtsrb: {trap: 99.7}
    svhn: {trap: 99.75}
    cifar10: {trap: 99.69}
    tiny_imagenet: {trap: 99.09}

  # Tables 2 and 4: detection rates, one for each of these attacks.
  attacks:
    - [pgd, untargeted]
    - [pgd, targeted]
    - [fgsm, untargeted]
    - [fgsm, targeted]
    - [cw, untargeted]
    - [cw, targeted]
    - [pixle, untargeted]
    - [pixle, targeted]
    - [deepfool, untargeted]
    - [autoattack, untargeted]
  detection:
    gtsrb:
      tmm-o: [100, 98.26, 100, 100, 99.91, 98.32, 98.21, 98.1, 99.99, 100]
      tmm-l: [100, 100, 100, 100, 100, 99.72, 63.3, 81.04, 99.95, 100]
      tmm-la: [100, 100, 100, 100, 100, 100, 99.44, 95.76, 99.98, 100]
      mahalanobis: [85.77, 84.74, 93.42, 94.07, 89.12, 89.3, 74.05, 74.59, 79.11, 86.82]
      lid: [82.12, 82.14, 94.17, 93.73, 88.3, 88.18, 73.14, 73.22, 82.4, 80.32]
      trapdoor: [97.32, 97.99, 96.99, 96.84, 95.18, 95.99, 88.53, 87.39, 92.08, 93.71]
    svhn:
      tmm-o: [100, 99.23, 100, 100, 99.97, 98.82, 99.76, 99.46, 99.46, 100]
      tmm-l: [100, 99.97, 100, 100, 100, 100, 89.13, 80.25, 99.13, 100]
      tmm-la: [100, 100, 100, 100, 100, 100, 99.62, 94.64, 99.84, 100]
      mahalanobis: [89.75, 89.71, 96.86, 96.88, 90.38, 89.64, 83.67, 82.72, 83.17, 89.75]
      lid: [85.22, 85.09, 98.23, 98.1, 94.11, 93.72, 92.39, 89.25, 88.19, 95.35]
      trapdoor: [96.17, 96.25, 98.23, 98.1, 94.1, 93.72, 92.39, 89.25, 88.19, 95.35]
    cifar10:
      tmm-o: [100, 98.87, 100, 100, 99.95, 94.21, 89.49, 98.24, 99.98, 100]
      tmm-l: [100, 100, 100, 100, 100, 99.98, 68.55, 81.54, 99.8, 100]
      tmm-la: [100, 100, 100, 100, 100, 100, 89.8, 98.7, 99.9, 100]
      mahalanobis: [88.17, 87.35, 94.15, 94.2, 85.93, 84.47, 86.28, 86.37, 81.53, 94.87]
      lid: [87.38, 89.33, 90.71, 90.68, 84.53, 84.1, 82.5, 82.46, 84.42, 97.18]
      trapdoor: [94.91, 98.52, 97.03, 98.47, 94.04, 92.17, 83.75, 84.09, 87.37, 98.43]
    tiny_imagenet:
      tmm-o: [99.86, 98.99, 100, 100, 99.83, 99.1, 88.91, 91.27, 97.29, 100]
      tmm-l: [100, 99.14, 100, 100, 99.78, 98.04, 75.43, 78.09, 96.26, 100]
      tmm-la: [100, 100, 100, 100, 100, 100, 88.17, 89.25, 99.03, 100]
      mahalanobis: [83.41, 83.29, 94.69, 94.69, 81.24, 80.66, 71.83, 70.91, 78.26, 92.38]
      lid: [78.48, 78.74, 92.13, 92.2, 72.33, 72.1, 70.54, 71.28, 60.98, 88.59]
      trapdoor: [94.08, 94.37, 95.73, 95.73, 90.16, 89.52, 79.2, 81.54, 90.39, 91.35]
  false_positives:
    gtsrb: {tmm-o: 5.03, tmm-l: 0, tmm-la: 3.05, mahalanobis: 5, lid: 5, trapdoor: 5}
    svhn: {tmm-o: 5.12, tmm-l: 0, tmm-la: 2.7, mahalanobis: 5, lid: 5, trapdoor: 5}
    cifar10: {tmm-o: 5.33, tmm-l: 0, tmm-la: 4.79, mahalanobis: 5, lid: 5, trapdoor: 5.1}
    tiny_imagenet: {tmm-o: 5.09, tmm-l: 0, tmm-la: 4.78, mahalanobis: 5, lid: 5, trapdoor: 5.07}

  # Table 3: the baselines on the TMM model.
  detection_on_tmm_model:
    cifar10:
      mahalanobis: [96.37, 96.35, 98.89, 98.95, 88.29, 89.2, 87.99, 87.99, 89.64, 96.68]
      lid: [95.83, 95.88, 100, 100, 93.61, 93.62, 90.09, 88.97, 87.24, 100]

  # Section 4.4: untargeted transfer attacks. The text gives only this rounded figure.
  transfer_detection:
    cifar10: {tmm-o: 91}

  # Table 5, one figure for each of these changes. It names no data set, but its false positives
  # are those of CIFAR-10.
  changes: [[none, 0], [brightness, 0.8], [brightness, 0.6], [blur, 0.3], [blur, 0.6]]
  flagged_after_change:
    cifar10:
      tmm-o: [5.33, 5.33, 6.51, 5.06, 13.36]
      tmm-l: [0, 0.04, 0.05, 1.06, 1.06]
      tmm-la: [4.79, 5.04, 6.05, 5.04, 8.19]
      mahalanobis: [5, 5.31, 17.92, 10.62, 19.38]
      lid: [5, 6.48, 14.23, 8.42, 14.45]
      trapdoor: [5, 5, 6.89, 5, 10.57]
  excess_error:
    cifar10:
      trap: [0, 0.91, 2.49, 3.16, 6.85]
      plain: [0, 0.84, 2.09, 4.25, 6.71]
      trapdoor: [0, 1.87, 2.14, 4.03, 8.48]

  # Table 6.
  adaptive_detection:
    gtsrb: {tmm-l: 100, tmm-o: 77.87, mahalanobis: 76.29, lid: 77.94}
    svhn: {tmm-l: 100, tmm-o: 96.58, mahalanobis: 81.67, lid: 85.73}
    cifar10: {tmm-l: 100, tmm-o: 76.84, mahalanobis: 76.04, lid: 75.31}
    tiny_imagenet: {tmm-l: 100, tmm-o: 98.72, mahalanobis: 77.38, lid: 74.29}
